//! Holds white space back until it is known to lie inside a text, and not between the parts of a reply.

/// What goes from the start of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lead {
    Nothing,
    /// Blank lines, which keeps the indent of the first line of text.
    Lines,
    All,
}

#[derive(Clone, Debug)]
pub(super) struct Trim {
    lead: Lead,
    has_text: bool,
    held: String,
}

impl Trim {
    pub fn new(lead: Lead) -> Self {
        Self { lead, has_text: false, held: String::new() }
    }

    /// Returns what is now certain.
    pub fn push(&mut self, text: &str) -> String {
        let solid = text.trim_ascii_end();
        if solid.is_empty() {
            self.held += text;
            return String::new();
        }
        let mut ready = std::mem::replace(&mut self.held, text[solid.len()..].into()) + solid;
        if !std::mem::replace(&mut self.has_text, true) {
            let blank = ready.len() - ready.trim_ascii_start().len();
            ready.drain(
                ..match self.lead {
                    Lead::Nothing => 0,
                    Lead::Lines => ready[..blank].rfind('\n').map_or(0, |last| last + 1),
                    Lead::All => blank,
                },
            );
        }
        ready
    }

    /// Another part of the reply has come, so what is held gives way to `separator`.
    pub fn interrupt(&mut self, separator: &str) {
        self.held = if self.has_text { separator } else { "" }.into();
        if self.lead == Lead::Nothing {
            self.lead = Lead::Lines;
        }
    }

    /// The white space at the end of the text.
    pub fn finish(&mut self) -> String {
        if self.has_text || self.lead == Lead::Nothing {
            std::mem::take(&mut self.held)
        } else {
            String::new()
        }
    }
}
