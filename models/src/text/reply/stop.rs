//! Finds the first of several strings in text that arrives in pieces.

#[derive(Debug, Default)]
pub struct StopStrings {
    stops: Vec<String>,
    /// Text that may turn out to be the start of a stop string; after a match, what followed it.
    held: String,
}

impl StopStrings {
    pub fn new(stops: &[String]) -> Self {
        Self { stops: stops.iter().filter(|stop| !stop.is_empty()).cloned().collect(), held: String::new() }
    }

    /// The text that is now certain to come before any stop string, and the one that ended it, if any did.
    pub fn push(&mut self, text: &str) -> (String, Option<String>) {
        self.held.push_str(text);
        let matches = self.stops.iter().filter_map(|stop| Some((self.held.find(stop)?, stop)));
        // The match that ends first wins, so the result does not depend on how the text was cut.
        if let Some((start, stop)) = matches.min_by_key(|&(start, stop)| (start + stop.len(), start)) {
            let before = self.held[..start].to_owned();
            self.held.drain(..start + stop.len());
            return (before, Some(stop.clone()));
        }
        let may_start = |&at: &usize| self.stops.iter().any(|stop| stop.starts_with(&self.held[at..]));
        let certain = self.held.char_indices().map(|(at, _)| at).find(may_start).unwrap_or(self.held.len());
        (self.held.drain(..certain).collect(), None)
    }

    /// Gives up the text that was held back.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
