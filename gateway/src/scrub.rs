//! Scrubs secrets' values from parsed JSON.
//!
//! This works on decoded strings, where no JSON escape can hide a value. Object keys and numbers
//! are searched too. Each function returns how many strings, keys and numbers held a value.

use std::sync::Arc;

use common::mcp::{Answer, Object};
use secrets::Vault;
use serde_json::Value;

pub(crate) struct JsonScrubber {
    vaults: Vec<Arc<Vault>>,
}

impl JsonScrubber {
    pub fn new(vaults: Vec<Arc<Vault>>) -> Self {
        Self { vaults }
    }

    pub fn scrub_answer(&self, answer: &mut Answer) -> u64 {
        match answer {
            Ok(result) => self.scrub_object(result),
            Err(error) => self.scrub(error),
        }
    }

    pub fn scrub(&self, value: &mut Value) -> u64 {
        match value {
            Value::String(text) => self.scrub_text(text),
            Value::Array(items) => items.iter_mut().map(|item| self.scrub(item)).sum(),
            Value::Object(fields) => self.scrub_object(fields),
            Value::Number(number) => {
                let mut text = number.to_string();
                let count = self.scrub_text(&mut text);
                if count > 0 {
                    *value = text.into();
                }
                count
            }
            Value::Null | Value::Bool(_) => 0,
        }
    }

    fn scrub_object(&self, fields: &mut Object) -> u64 {
        let mut count = 0;
        for (mut key, mut value) in std::mem::take(fields) {
            count += self.scrub_text(&mut key) + self.scrub(&mut value);
            fields.insert(key, value);
        }
        count
    }

    fn scrub_text(&self, text: &mut String) -> u64 {
        let mut count = 0;
        for vault in &self.vaults {
            if vault.found_in(text.as_bytes()).is_some() {
                vault.redact(text);
                count = 1;
            }
        }
        count
    }
}
