//! The kinds of database, and the schemes of their URLs.

use std::fmt;

/// The kind of server, which decides the protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    /// PostgreSQL
    Postgres,
    /// MySQL or MariaDB
    MySql,
    /// Redis or Valkey
    Redis,
}

impl Engine {
    /// The engine of a scheme such as `postgresql+asyncpg`, and whether the scheme means TLS.
    pub(crate) fn of_scheme(scheme: &str) -> Option<(Self, bool)> {
        let scheme = scheme.strip_prefix("jdbc:").unwrap_or(scheme).to_ascii_lowercase();
        match scheme.split('+').next()? {
            "postgres" | "postgresql" | "postgis" => Some((Self::Postgres, false)),
            "mysql" | "mysql2" | "mariadb" | "trilogy" => Some((Self::MySql, false)),
            "redis" | "valkey" => Some((Self::Redis, false)),
            "rediss" | "valkeys" => Some((Self::Redis, true)),
            _ => None,
        }
    }

    pub(super) fn default_port(self) -> u16 {
        match self {
            Self::Postgres => 5432,
            Self::MySql => 3306,
            Self::Redis => 6379,
        }
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Postgres => "postgres",
            Self::MySql => "mysql",
            Self::Redis => "redis",
        })
    }
}
