//! The caller's say in the masking of a file.

/// What becomes of one named value in a file of settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Treatment {
    /// It stays, whatever it looks like.
    Keep,
    /// It is replaced, whatever it looks like, and even if it is empty.
    ///
    /// A value with keys inside, such as a URL with a password, is asked about again without them.
    /// Unless that answer is `Replace` too, only those keys are replaced.
    Replace,
    /// It stays only if it is plainly no secret.
    ByLooks,
}

/// The caller's say in the masking of one file.
pub trait Placeholders {
    /// Decides on the setting `name`, whose whole value is `value`. A comment has an empty name.
    fn treatment(&self, name: &str, value: &str) -> Treatment;

    /// The text that takes the place of `value`, which is the setting `name` or the secret part of it.
    ///
    /// `name` has only ASCII letters, digits and `_.-`. The result may have those and `:`.
    fn placeholder(&self, name: &str, value: &str) -> String;

    /// Whether an editor may still be writing the file. A value at its very end could then be the
    /// start of a key, whatever it looks like.
    fn may_be_cut(&self) -> bool {
        true
    }
}
