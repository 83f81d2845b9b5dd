//! Encodes a batch as `kernels/batch.cuh` reads it.

use bytemuck::{Pod, Zeroable};
use inboard_backend::{
    Adjustment, BackendError, Batch, MAX_SPANS, PAGE_TOKENS, REGISTERS, Result, Sampler, Token,
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Row {
    token: u32,
    token_is_register: u32,
    source: u32,
    target: u32,
    result_register: u32,
    span: u32,
    position: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Span {
    seed: u64,
    first_row: u32,
    rows: u32,
    position: u32,
    slot: u32,
    replay: u32,
    commit: u32,
    pages_at: u32,
    adjustments_at: u32,
    adjustment_count: u32,
    top_k: u32,
    temperature: f32,
    top_p: f32,
    min_p: f32,
    repetition_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    row_count: u32,
    span_count: u32,
    spans: [Span; MAX_SPANS],
}

/// The most that a program's batches may hold.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub spans: usize,
    pub context: usize,
}

impl Limits {
    pub fn encoded_bytes(&self) -> usize {
        let pages = self.context.div_ceil(PAGE_TOKENS) * size_of::<u32>();
        let span = pages + Sampler::MAX_ADJUSTMENTS * size_of::<Adjustment>();
        size_of::<Header>() + self.rows * size_of::<Row>() + self.spans * span
    }

    fn admit(&self, batch: &Batch<'_>) -> bool {
        let register = |index: u32| (index as usize) < REGISTERS;
        batch.rows.len() <= self.rows
            && batch.spans.len() <= self.spans
            && batch.rows.len() == batch.spans.iter().map(|span| span.rows as usize).sum::<usize>()
            && batch.rows.iter().all(|row| match row.token {
                Token::Known(_) => register(row.register),
                Token::Register(index) => register(row.register) && register(index),
            })
    }
}

/// A batch that would take a kernel out of bounds is refused, since that fault would cost the context.
pub fn encode(batch: &Batch<'_>, limits: Limits) -> Result<Vec<u8>> {
    let refusal =
        || BackendError::Unsupported(format!("the batch does not keep to its program's {limits:?}"));
    if !limits.admit(batch) {
        return Err(refusal());
    }
    let (row_count, span_count) = (batch.rows.len() as u32, batch.spans.len() as u32);
    let mut header = Header { row_count, span_count, spans: Zeroable::zeroed() };
    let mut bytes = vec![0; size_of::<Header>()];
    for (index, (span, rows)) in (0..).zip(batch.span_rows()) {
        for (position, row) in (span.position..).zip(&batch.rows[rows]) {
            let (token, token_is_register) = match row.token {
                Token::Known(token) => (token, 0),
                Token::Register(register) => (register, 1),
            };
            let (source, target, result_register) = (row.source, row.target, row.register);
            let row =
                Row { token, token_is_register, source, target, result_register, span: index, position };
            bytes.extend_from_slice(bytemuck::bytes_of(&row));
        }
    }
    for (encoded, (span, rows)) in header.spans.iter_mut().zip(batch.span_rows()) {
        let mut append = |more: &[u8]| {
            bytes.extend_from_slice(more);
            (bytes.len() - more.len()) as u32
        };
        let sampler = span.sampler;
        let used_pages = ((span.position + span.rows) as usize).div_ceil(PAGE_TOKENS).min(span.pages.len());
        *encoded = Span {
            seed: sampler.seed,
            first_row: rows.start as u32,
            rows: span.rows,
            position: span.position,
            slot: span.slot,
            replay: span.replay,
            commit: span.commit.into(),
            pages_at: append(bytemuck::cast_slice(&span.pages[..used_pages])),
            adjustments_at: append(bytemuck::cast_slice(sampler.adjustments)),
            adjustment_count: sampler.adjustments.len() as u32,
            top_k: sampler.top_k,
            temperature: sampler.temperature,
            top_p: sampler.top_p,
            min_p: sampler.min_p,
            repetition_penalty: sampler.repetition_penalty,
            presence_penalty: sampler.presence_penalty,
            frequency_penalty: sampler.frequency_penalty,
        };
    }
    bytes[..size_of::<Header>()].copy_from_slice(bytemuck::bytes_of(&header));
    if bytes.len() > limits.encoded_bytes() { Err(refusal()) } else { Ok(bytes) }
}

#[cfg(test)]
mod tests {
    use inboard_backend::{Row, Span};

    use super::*;

    #[test]
    fn a_batch_beyond_its_limits_is_refused() {
        let limits = Limits { rows: 2, spans: 1, context: 64 };
        let (row, span) = (Row::default(), |rows| Span { rows, ..Span::default() });
        let admitted = |rows: &[Row], spans: &[Span<'_>]| encode(&Batch { rows, spans }, limits).is_ok();
        assert!(admitted(&[row; 2], &[span(2)]));
        assert!(!admitted(&[row; 3], &[span(3)]));
        assert!(!admitted(&[row; 2], &[span(1); 2]));
        assert!(!admitted(&[row], &[span(2)]));
        assert!(!admitted(&[Row { token: Token::Register(64), ..row }], &[span(1)]));
        assert!(!admitted(&[Row { register: 64, ..row }], &[span(1)]));
    }
}
