//! What a file's name says about it: what it is, how to read it, and which values to replace.

use std::fmt;

/// A sort of key file. It is displayed as in "a dotenv file".
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind {
    pub(super) title: &'static str,
    pub(super) format: Format,
    pub(super) strictness: Strictness,
    /// A file without this text belongs to some other tool, and holds no key.
    pub(super) required_text: &'static str,
    pub(super) is_common: bool,
    pub(super) is_often_harmless: bool,
    pub(super) is_copy: bool,
}

/// How a file is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Settings(Syntax),
    /// Nothing but a key, unless the content is plainly public.
    Key,
    /// A key only if the content is plainly private.
    PossibleKey,
    /// A key if the content is plainly private, or a single word.
    PossibleToken,
    /// A temporary file, whose name does not say which file it is about to replace.
    Unknown,
}

/// The syntax of a file of settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Syntax {
    Dotenv,
    Shell,
    /// Also Java's properties, and other files with one name and value on a line.
    Ini,
    Json,
    /// JSON in which Terraform describes the values too, and needs those descriptions unchanged.
    TerraformState,
    Yaml,
    Toml,
    Hcl,
    Xml,
    GitConfig,
    Netrc,
    Pgpass,
    Htpasswd,
    /// One URL with a login on each line.
    UrlList,
    /// PHP or Python, in which only strings and comments can change.
    Source,
    /// Lines of no known syntax.
    Text,
    /// A script or a document in any language. Only what is plainly a literal key is replaced.
    Code,
}

/// Which values of a file are replaced. Each level replaces all that the levels before it do.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Strictness {
    /// Private keys, and random values with names such as `client_secret`.
    EvidentKeys,
    /// Also what looks random or like a password, but no word: `Password` may be a translation.
    KeysAmongWords,
    /// Also values with a secret's name, logins in URLs, and keys with a provider's prefix.
    Tokens,
    /// Also whatever looks random, unless its name says that it is an identifier.
    RandomValues,
    /// Every value that is not plainly a setting.
    AllButPlainValues,
    /// Plain words too, unless their name says that they are a setting.
    AllButPlainNames,
}

impl Kind {
    /// A config of git's. Most of its values stay: only the tokens are replaced.
    pub const GIT_CONFIG: Self =
        Self::settings("a git config with a token", Syntax::GitConfig, Strictness::Tokens);

    /// A script, an instruction or any other text of an agent's set-up, whatever its name.
    pub const AGENT_TEXT: Self =
        Self::settings("a file of the agent's set-up", Syntax::Code, Strictness::Tokens).common();

    /// A file of an agent's set-up that is named for a token, and is a single word.
    pub const AGENT_TOKEN: Self = Self::new("a token of the agent's set-up", Format::PossibleToken);

    /// The JSON that describes an MCP server.
    pub const SERVER_SETTINGS: Self =
        Self::settings("a settings file", Syntax::Json, Strictness::RandomValues);

    /// JSON of which nothing is known, so that only the values that are plainly settings stay.
    pub const UNKNOWN_SETTINGS: Self =
        Self::settings("a settings file", Syntax::Json, Strictness::AllButPlainValues);

    /// Whether only a wildcard such as `*.json` matches the name. Nearly all such files hold no key,
    /// so a large one is not read.
    pub fn is_common_name(self) -> bool {
        self.is_common
    }

    /// Whether many files of this name hold no key, as with `env.sh` and with every common name.
    pub fn is_often_harmless(self) -> bool {
        self.is_often_harmless
    }

    /// Whether the name is that of a temporary file, which does not say what the file will become.
    pub fn is_temporary(self) -> bool {
        self.format == Format::Unknown
    }

    /// Whether the file sets environment variables.
    pub fn is_dotenv(self) -> bool {
        matches!(self.format, Format::Settings(Syntax::Dotenv | Syntax::Shell))
    }

    pub(super) const fn new(title: &'static str, format: Format) -> Self {
        let strictness = Strictness::EvidentKeys;
        let (is_common, is_often_harmless, is_copy) = (false, false, false);
        Self { title, format, strictness, required_text: "", is_common, is_often_harmless, is_copy }
    }

    pub(super) const fn settings(
        title: &'static str,
        syntax: Syntax,
        strictness: Strictness,
    ) -> Self {
        Self { strictness, ..Self::new(title, Format::Settings(syntax)) }
    }

    pub(super) const fn common(self) -> Self {
        Self { is_common: true, ..self.often_harmless() }
    }

    pub(super) const fn often_harmless(self) -> Self {
        Self { is_often_harmless: true, ..self }
    }

    pub(super) const fn only_with(self, required_text: &'static str) -> Self {
        Self { required_text, ..self.often_harmless() }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_copy { "a copy of " } else { "" }, self.title)
    }
}
