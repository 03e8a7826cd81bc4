//! Finds the credentials for a bucket, and builds its client.
//!
//! A client of `object_store` that has no credentials asks the machine's metadata service, whose
//! identity can often read far more than the user meant to give. So this module picks the
//! credentials itself, and allows the metadata service only with `sign_in = "instance"`.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use common::door::{AWS_FILE, GOOGLE_FILE};
use ini::Ini;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::list::PaginatedListStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use url::{Host, Url};

use crate::environment::{self, DirectoryError};
use crate::rules::{Bucket, Service, SignIn};

const AWS_KEY_VARIABLES: &[&str] = &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
const AWS_ROLE_VARIABLES: &[&str] = &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"];
/// Azure's types of credential for `sign_in = "keys"`, each with the variables that it needs. The
/// first type whose variables are all set is used.
const AZURE_CREDENTIAL_TYPES: [(&str, &[&str]); 5] = [
    ("access_key", &["AZURE_STORAGE_ACCOUNT_KEY"]),
    ("sas_token", &["AZURE_STORAGE_SAS_TOKEN"]),
    ("bearer_token", &["AZURE_STORAGE_TOKEN"]),
    ("client_secret", &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET"]),
    ("workload_identity", &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE"]),
];

pub(super) trait Client: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Client for T {}

#[derive(Debug, thiserror::Error)]
pub(super) enum SignInError {
    #[error("the door has no sign-in for this root: it needs {0}, or sign_in in its rules")]
    Missing(MissingCredentials),
    #[error("sign_in = \"instance\" cannot be used while there is a ~/{GOOGLE_FILE}")]
    InstanceShadowed,
    #[error("the rules must give this root an account")]
    NoAzureAccount,
    #[error("{variable} must be an https URL: set any other as endpoint in the rules")]
    InsecureEndpoint { variable: &'static str },
    /// The library's own error is dropped, because it could quote the credentials.
    #[error("the door's sign-in for this root is malformed, or it finds no CA certificates")]
    CannotBuildClient,
    #[error(transparent)]
    Directory(#[from] DirectoryError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum MissingCredentials {
    #[error(
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or keys under [{profile}] in ~/{AWS_FILE}"
    )]
    Aws { profile: String },
    #[error("GOOGLE_APPLICATION_CREDENTIALS, or `gcloud auth application-default login`")]
    Google,
    #[error("AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN")]
    Azure,
}

type Result<T> = std::result::Result<T, SignInError>;

pub(super) fn client(bucket: &Bucket) -> Result<Box<dyn Client>> {
    #[allow(deprecated, reason = "ring, as in sandbox, has no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match bucket.service {
        Service::S3 => s3_client(bucket),
        Service::Gcs => gcs_client(bucket),
        Service::Azure => azure_client(bucket),
    }
}

fn s3_client(bucket: &Bucket) -> Result<Box<dyn Client>> {
    let mut builder = with_aws_credentials(AmazonS3Builder::new(), bucket)?;
    let region =
        bucket.region.clone().or(variable("AWS_REGION")).or(variable("AWS_DEFAULT_REGION"));
    if let Some(region) = region {
        builder = builder.with_region(region);
    }
    let endpoint = match &bucket.endpoint {
        Some(url) => Some(url.clone()),
        None => aws_endpoint_from_environment()?,
    };
    if let Some(url) = &endpoint {
        builder = builder.with_endpoint(base_url(url));
    }
    let options = client_options(endpoint.as_ref());
    let builder = builder.with_bucket_name(&bucket.name).with_client_options(options);
    boxed(builder.with_retry(retry_config()).build())
}

fn with_aws_credentials(builder: AmazonS3Builder, bucket: &Bucket) -> Result<AmazonS3Builder> {
    let has_settings = |names| settings_from::<AmazonS3ConfigKey>(names).is_some();
    let groups: &[&[&str]] = match bucket.sign_in {
        SignIn::Anonymous => return Ok(builder.with_skip_signature(true)),
        SignIn::Instance => &[
            &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
            &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
        ],
        SignIn::Keys if bucket.profile.is_some() => return with_aws_profile(builder, bucket),
        SignIn::Keys if has_settings(AWS_KEY_VARIABLES) => {
            &[AWS_KEY_VARIABLES, &["AWS_SESSION_TOKEN"]]
        }
        SignIn::Keys if has_settings(AWS_ROLE_VARIABLES) => &[AWS_ROLE_VARIABLES],
        SignIn::Keys => return with_aws_profile(builder, bucket),
    };
    // A group of variables is used only if all of it is set.
    let settings = groups.iter().filter_map(|names| settings_from(names)).flatten();
    Ok(settings.fold(builder, |builder, (key, value)| builder.with_config(key, value)))
}

/// Takes the keys of a profile in `~/.aws/credentials`.
fn with_aws_profile(builder: AmazonS3Builder, bucket: &Bucket) -> Result<AmazonS3Builder> {
    let profile = bucket.profile.clone().or(variable("AWS_PROFILE")).unwrap_or("default".into());
    let path = key_file("AWS_SHARED_CREDENTIALS_FILE", AWS_FILE)?;
    // The parser's error is dropped, because it could quote a key.
    let file = Ini::load_from_file_noescape(path).ok();
    let field = |key| file.as_ref()?.get_from(Some(&profile), key);
    let (Some(id), Some(secret)) = (field("aws_access_key_id"), field("aws_secret_access_key"))
    else {
        return Err(SignInError::Missing(MissingCredentials::Aws { profile }));
    };
    let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
    Ok(match field("aws_session_token") {
        Some(token) => builder.with_token(token),
        None => builder,
    })
}

/// A variable may name plain HTTP only on this machine. Any other such endpoint must be spelled out
/// in the rules.
fn aws_endpoint_from_environment() -> Result<Option<Url>> {
    for name in ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"] {
        if let Some(text) = variable(name) {
            return match Url::parse(&text) {
                Ok(url) if url.scheme() == "https" || is_loopback(&url) => Ok(Some(url)),
                _ => Err(SignInError::InsecureEndpoint { variable: name }),
            };
        }
    }
    Ok(None)
}

fn gcs_client(bucket: &Bucket) -> Result<Box<dyn Client>> {
    let mut builder = with_google_credentials(GoogleCloudStorageBuilder::new(), bucket.sign_in)?;
    if let Some(url) = &bucket.endpoint {
        builder = builder.with_base_url(base_url(url));
    }
    let options = client_options(bucket.endpoint.as_ref());
    let builder = builder.with_bucket_name(&bucket.name).with_client_options(options);
    boxed(builder.with_retry(retry_config()).build())
}

fn with_google_credentials(
    builder: GoogleCloudStorageBuilder,
    sign_in: SignIn,
) -> Result<GoogleCloudStorageBuilder> {
    match sign_in {
        SignIn::Anonymous => Ok(builder.with_bearer_token("").with_skip_signature(true)),
        // The library would prefer that file to the metadata service, and so act as the user.
        SignIn::Instance if environment::home()?.join(GOOGLE_FILE).exists() => {
            Err(SignInError::InstanceShadowed)
        }
        SignIn::Instance => Ok(builder),
        SignIn::Keys => {
            let names = ["GOOGLE_BEARER_TOKEN", "GOOGLE_SERVICE_ACCOUNT_KEY"];
            if let Some((key, value)) = names.into_iter().find_map(setting_from) {
                return Ok(builder.with_config(key, value));
            }
            let file = key_file("GOOGLE_APPLICATION_CREDENTIALS", GOOGLE_FILE)?;
            if !file.is_file() {
                return Err(SignInError::Missing(MissingCredentials::Google));
            }
            Ok(builder.with_application_credentials(file.to_string_lossy()))
        }
    }
}

fn azure_client(bucket: &Bucket) -> Result<Box<dyn Client>> {
    let account = bucket.account.clone().or(variable("AZURE_STORAGE_ACCOUNT_NAME"));
    let account = account.ok_or(SignInError::NoAzureAccount)?;
    let (credential_type, settings) = match bucket.sign_in {
        SignIn::Anonymous => ("bearer_token", vec![(AzureConfigKey::Token, String::new())]),
        SignIn::Instance => ("managed_identity", Vec::from_iter(setting_from("AZURE_CLIENT_ID"))),
        SignIn::Keys => AZURE_CREDENTIAL_TYPES
            .into_iter()
            .find_map(|(credential_type, names)| Some((credential_type, settings_from(names)?)))
            .ok_or(SignInError::Missing(MissingCredentials::Azure))?,
    };
    let mut builder = MicrosoftAzureBuilder::new()
        .with_config(AzureConfigKey::CredentialType, credential_type)
        .with_account(account)
        .with_container_name(&bucket.name)
        .with_skip_signature(bucket.sign_in == SignIn::Anonymous);
    for (key, value) in settings {
        builder = builder.with_config(key, value);
    }
    if let Some(url) = &bucket.endpoint {
        builder = builder.with_endpoint(base_url(url).into());
    }
    let options = client_options(bucket.endpoint.as_ref());
    boxed(builder.with_client_options(options).with_retry(retry_config()).build())
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn base_url(endpoint: &Url) -> &str {
    endpoint.as_str().trim_end_matches('/')
}

fn client_options(endpoint: Option<&Url>) -> ClientOptions {
    let is_plain_http = endpoint.is_some_and(|url| url.scheme() == "http");
    // The client has no timeout, so a large file can stream for as long as `limits.time` allows.
    ClientOptions::new().with_allow_http(is_plain_http).with_timeout_disabled()
}

fn retry_config() -> RetryConfig {
    RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..Default::default() }
}

/// An environment variable's value, unless it is unset or blank.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A variable as a setting of `object_store`, whose keys are the variables' names in lower case.
fn setting_from<Key: FromStr>(name: &str) -> Option<(Key, String)> {
    Some((name.to_lowercase().parse().ok()?, variable(name)?))
}

/// The settings for all of these variables, or `None` if any is unset.
fn settings_from<Key: FromStr>(names: &[&str]) -> Option<Vec<(Key, String)>> {
    names.iter().map(|name| setting_from(name)).collect()
}

/// The file that a variable names, or else the default, which is relative to the home directory.
fn key_file(variable_name: &str, default: &str) -> Result<PathBuf> {
    let default = environment::home()?.join(default);
    Ok(variable(variable_name).map_or(default, Into::into))
}

fn boxed(client: object_store::Result<impl Client>) -> Result<Box<dyn Client>> {
    Ok(Box::new(client.map_err(|_| SignInError::CannotBuildClient)?))
}
