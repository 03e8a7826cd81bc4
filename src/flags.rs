//! Converts groups of flags into the libraries' own types, which know nothing of clap.

use crate::cli::PolicyFlags;
use crate::cli::lens::Filters;
use crate::cli::secret::ScopeFlags;

impl From<&PolicyFlags> for policy::Flags {
    fn from(flags: &PolicyFlags) -> Self {
        let PolicyFlags {
            file,
            sha256,
            no_personal_policy,
            allow,
            secret,
            preset,
            read,
            write,
            socket,
            device,
        } = flags.clone();
        Self {
            file,
            sha256,
            no_personal_policy,
            allow,
            secret,
            preset,
            read,
            write,
            socket,
            device,
            ..Self::default()
        }
    }
}

impl From<&ScopeFlags> for policy::store::ScopeText {
    fn from(flags: &ScopeFlags) -> Self {
        let ScopeFlags {
            host,
            request,
            places,
            project,
            add_project,
            all_projects,
            expires,
            max_uses,
            rate,
        } = flags.clone();
        Self { host, request, places, project, add_project, all_projects, expires, max_uses, rate }
    }
}

impl From<&Filters> for lens::query::Criteria {
    fn from(flags: &Filters) -> Self {
        let Filters { kind, action, blocked, host, secret, process, since, until } = flags.clone();
        let action = match action {
            Some(word) if word.eq_ignore_ascii_case("allowed") => Some(lens::Action::Allowed),
            Some(_) => Some(lens::Action::Blocked),
            None => blocked.then_some(lens::Action::Blocked),
        };
        Self { kind, action, host, secret, process, since, until }
    }
}
