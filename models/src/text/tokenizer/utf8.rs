//! Text from bytes that arrive in arbitrary pieces.

/// Gives the same text as `String::from_utf8_lossy` on all the bytes at once.
#[derive(Debug, Default)]
pub struct Utf8Stream {
    unfinished: Vec<u8>,
}

impl Utf8Stream {
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.unfinished.extend_from_slice(bytes);
        let tail = self.unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_continue = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let whole = self.unfinished.len() - if may_continue { tail.len() } else { 0 };
        let text = String::from_utf8_lossy(&self.unfinished[..whole]).into_owned();
        self.unfinished.drain(..whole);
        text
    }

    pub fn is_inside_character(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_of_any_bytes_reads_like_the_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = "aé完🎉".as_bytes();
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..12).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let mut stream = Utf8Stream::default();
            let text: String = bytes.chunks(random.usize(1..5)).map(|piece| stream.push(piece)).collect();
            assert_eq!(text + &stream.finish(), String::from_utf8_lossy(&bytes));
        }
    }
}
