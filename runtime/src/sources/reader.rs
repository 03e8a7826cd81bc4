//! Gets a secret's first value from its source, with the way to later ones.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{env, io};

use netpolicy::CaBundle;
use policy::{AwsPart, Secret, Source, StoreError};
use proxy::{DirectClient, UpstreamProxy};
use secrets::store::Store;
use secrets::{Lease, Name, Renewal, Value};

use super::aws::{self, AwsSource};
use super::dotenv::{self, DotenvFile};
use super::error::{FetchError, ValueError};
use super::file::FileSource;
use super::gcloud::GcloudSource;
use super::github_app::GithubAppSource;
use super::host::{Host, Occasion};
use super::program::ProgramSource;

pub struct Reader<'a> {
    host: Host,
    ca_bundle: &'a CaBundle,
    /// Open if any of the secrets is kept there.
    pub store: Option<Store>,
    /// `None` once it has failed, which is reported for only one of its parts.
    aws: OnceCell<Option<Arc<aws::Session>>>,
}

impl<'a> Reader<'a> {
    pub fn new<'s>(
        host: Host,
        ca_bundle: &'a CaBundle,
        mut secrets: impl Iterator<Item = &'s Secret>,
    ) -> Result<Self, StoreError> {
        let is_stored = |secret: &Secret| matches!(secret.source.value, Source::Store(_));
        let store = secrets.any(is_stored).then(|| host.project.store().open());
        Ok(Self { store: store.transpose()?.flatten(), host, ca_bundle, aws: OnceCell::new() })
    }

    /// Returns `None` for a part of an AWS credential that there is not.
    pub fn read(
        &self,
        name: &Name,
        source: &Source,
    ) -> Result<Option<(Value, Renewal)>, ValueError> {
        let (host, never) = (self.host.clone(), &AtomicBool::new(false));
        let of_tool = |tool| move |cause| ValueError::Tool { tool, cause };
        Ok(Some(match source {
            Source::Store(_) => (self.stored(name)?, Renewal::Store),
            Source::Tool(value) => (Value::new(value.as_bytes())?, Renewal::None),
            Source::Env(name) => (variable(name)?, Renewal::None),
            Source::File(path) => {
                let source = FileSource { host, path: path.clone() };
                leased(
                    source
                        .fetch()
                        .map_err(|cause| ValueError::File { path: path.clone(), cause })?,
                    source,
                )
            }
            Source::Dotenv(source) => {
                let value = dotenv::read(&host.project, &host.writable, source)
                    .map_err(|cause| ValueError::Dotenv { path: source.path.clone(), cause })?;
                leased(Lease { value, lifetime: None }, DotenvFile { host, source: source.clone() })
            }
            Source::Command(program) => {
                let source = ProgramSource { host, program: program.clone() };
                let lease = source.fetch(Occasion::Start, never);
                leased(
                    lease.map_err(|cause| ValueError::Command {
                        program: program.path.clone(),
                        cause,
                    })?,
                    source,
                )
            }
            Source::GithubApp(app) => {
                let failed = of_tool("its GitHub App");
                let upstream_proxy = UpstreamProxy::from_environment()
                    .map_err(|cause| failed(io::Error::other(cause).into()))?;
                let client = DirectClient::new(app.api.clone(), upstream_proxy, self.ca_bundle);
                let source = GithubAppSource { host, app: app.clone(), client };
                leased(source.fetch().map_err(failed)?, source)
            }
            Source::Gcloud { configuration } => {
                let source = GcloudSource { host, configuration: configuration.clone() };
                leased(source.fetch(Occasion::Start, never).map_err(of_tool("gcloud"))?, source)
            }
            Source::Aws { profile, part } => {
                return self.aws(profile, *part).map_err(of_tool("the AWS CLI"));
            }
        }))
    }

    fn stored(&self, name: &Name) -> Result<Value, ValueError> {
        let (project, store) =
            (&self.host.project, self.store.as_ref().ok_or(ValueError::StoreRemoved)?);
        let failed = |cause| project.store().error(cause);
        let stored = store.find(name, project.workspace.as_deref()).map_err(failed)?;
        Ok(store.value(&stored.ok_or(ValueError::NotStored)?).map_err(failed)?)
    }

    fn aws(
        &self,
        profile: &Option<String>,
        part: AwsPart,
    ) -> Result<Option<(Value, Renewal)>, FetchError> {
        let session = match self.aws.get() {
            Some(None) => return Ok(None),
            Some(Some(session)) => session.clone(),
            None => aws::Session::new(self.host.clone(), profile.clone()),
        };
        let lease = session.part(part, Occasion::Start, &AtomicBool::new(false));
        self.aws.get_or_init(|| lease.is_ok().then(|| session.clone()));
        Ok(lease?.map(|lease| leased(lease, AwsSource { session, part })))
    }
}

fn leased(
    Lease { value, lifetime }: Lease,
    source: impl secrets::Source + 'static,
) -> (Value, Renewal) {
    (value, Renewal::Source { source: Box::new(source), lifetime })
}

fn variable(name: &Name) -> Result<Value, ValueError> {
    let value = env::var_os(name.as_str()).ok_or_else(|| match name.is_conventional() {
        true => ValueError::VariableUnset(name.clone()),
        false => ValueError::NotAVariableName,
    })?;
    Value::new(value.as_encoded_bytes())
        .map_err(|cause| ValueError::Variable { name: name.clone(), cause })
}
