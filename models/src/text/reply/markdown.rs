//! Follows Markdown just far enough to know whether the text is inside code.

#[derive(Debug, Default)]
pub struct CodeTracker {
    line_has_text: bool,
    /// The backticks or tildes being read.
    run: Option<Run>,
    /// The run that opened the code, and whether it did so on this line.
    open: Option<(Run, bool)>,
}

#[derive(Debug, Clone, Copy)]
struct Run {
    letter: char,
    length: usize,
    starts_line: bool,
}

impl Run {
    fn is_fence(self) -> bool {
        self.starts_line && self.length >= 3
    }
}

impl CodeTracker {
    pub fn push(&mut self, letter: char) {
        match &mut self.run {
            Some(run) if run.letter == letter => run.length += 1,
            _ => {
                self.end_run();
                self.run = matches!(letter, '`' | '~').then_some(Run {
                    letter,
                    length: 1,
                    starts_line: !self.line_has_text,
                });
            }
        }
        if letter == '\n' {
            self.line_has_text = false;
            self.open = self.open.filter(|(run, _)| run.is_fence()).map(|(run, _)| (run, false));
        } else {
            self.line_has_text |= !letter.is_whitespace();
        }
    }

    /// For a next character that is no backtick or tilde.
    pub fn in_code(&mut self) -> bool {
        self.end_run();
        self.open.is_some()
    }

    pub fn at_line_start(&self) -> bool {
        !self.line_has_text
    }

    fn end_run(&mut self) {
        let Some(run) = self.run.take() else { return };
        match self.open {
            None if run.is_fence() || run.letter == '`' => self.open = Some((run, true)),
            Some((opener, same_line)) if opener.letter == run.letter => {
                let closes_fence = opener.is_fence() && run.starts_line && run.length >= opener.length;
                if closes_fence || same_line && run.length == opener.length {
                    self.open = None;
                }
            }
            _ => {}
        }
    }
}
