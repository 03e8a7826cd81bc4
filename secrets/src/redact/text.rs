//! Redacts a text that is complete.

use std::ops::Range;
use std::sync::atomic::Ordering;

use crate::search::{Match, Scanned};
use crate::vault::KnownValue;
use crate::{Vault, keyfile};

impl Vault {
    /// Replaces each of this vault's values with its placeholder. Use it for text that goes back to
    /// the command. [`Vault::redact_all`] also takes out keys that the vault does not know.
    pub fn redact(&self, text: &mut String) {
        if self.found_in(text.as_bytes()).is_some() {
            let scanned = Scanned::whole(&self.value_finder(), text.as_bytes());
            let redacted = scanned.replace(|index| &self.secrets[index].placeholder);
            *text = String::from_utf8_lossy(&redacted).into();
        }
    }

    /// Replaces each of this vault's values and each masked value with its placeholder, and any other
    /// key with the rules' replacement. Use it for text that is stored.
    pub fn redact_all(&self, text: &mut String) {
        self.redact_masked(text);
        let bytes = text.as_bytes();
        let keys = self.redaction.find(bytes).merged();
        if keys.is_empty() {
            return self.redact(text);
        }
        let values: Vec<Match> = self.value_finder().find_all(bytes).collect();
        let mut redacted = Vec::new();
        let mut done = 0;
        // Where a value and a key overlap, the value wins, since its placeholder says more.
        for value in values {
            self.copy_without_keys(bytes, done..value.range.start, &keys, &mut redacted);
            if value.range.end > done {
                redacted.extend(self.secrets[value.tag].placeholder.bytes());
                done = value.range.end;
            }
        }
        self.copy_without_keys(bytes, done..bytes.len(), &keys, &mut redacted);
        *text = String::from_utf8_lossy(&redacted).into();
    }

    fn redact_masked(&self, text: &mut String) {
        let known = (self.masked().value_count() > 0).then(|| self.known_values()).flatten();
        let Some(known) = known.filter(|known| known.finder.find(text.as_bytes()).is_some()) else {
            return;
        };
        let mut redacted = Vec::new();
        for part in Scanned::whole(&known.finder, text.as_bytes()).parts() {
            match part.tag.map(|tag| &known.values[tag]) {
                // The command may have chosen such a value, to keep it out of the log.
                Some(KnownValue::Masked(masked)) if masked.is_visible.load(Ordering::Relaxed) => {
                    redacted.extend(part.text);
                }
                Some(KnownValue::Masked(masked)) => {
                    let placeholder = masked.key.placeholder();
                    redacted
                        .extend(keyfile::redact_key(masked.value.expose(), &placeholder).bytes());
                }
                Some(KnownValue::Secret { is_withheld: false, index, .. }) => {
                    redacted.extend(self.secrets[*index].placeholder.bytes());
                }
                Some(KnownValue::Secret { .. }) => {
                    redacted.extend(self.redaction.replacement.bytes())
                }
                None => redacted.extend(part.text),
            }
        }
        *text = String::from_utf8_lossy(&redacted).into();
    }

    /// Appends `range` of `text` to `out`, with the replacement for each part that lies in one of
    /// `keys`. The keys are in order and do not overlap.
    fn copy_without_keys(
        &self,
        text: &[u8],
        range: Range<usize>,
        keys: &[Range<usize>],
        out: &mut Vec<u8>,
    ) {
        if range.is_empty() {
            return;
        }
        let first = keys.partition_point(|key| key.end <= range.start);
        let mut done = range.start;
        for key in keys[first..].iter().take_while(|key| key.start < range.end) {
            out.extend(&text[done..key.start.max(done)]);
            out.extend(self.redaction.replacement.bytes());
            done = key.end.min(range.end);
        }
        out.extend(&text[done..range.end]);
    }

    /// Redacts a complete text as a [`Redactor`](super::Redactor) would: values and keys alike
    /// become the replacement. Returns `None` if the text has neither.
    pub(super) fn redact_output(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut spans = self.redaction.find(text);
        for vault in self.and_withheld() {
            spans.extend(vault.value_finder().find_all(text).map(|value| value.range));
        }
        if spans.is_empty() {
            return None;
        }
        let mut redacted = Vec::new();
        self.copy_without_keys(text, 0..text.len(), &spans.merged(), &mut redacted);
        Some(redacted)
    }
}

impl lens::Redact for Vault {
    fn redact_for_log(&self, text: &mut String) {
        if let Some(withheld) = &self.withheld {
            withheld.redact(text);
        }
        self.redact_all(text);
    }
}
