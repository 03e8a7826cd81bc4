//! Finds a bucket's credentials.
//!
//! Given none, object_store asks the machine's metadata service, whose identity is often far wider
//! than was meant. So each way is picked here, and that one only if the rules name it.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use common::door::{AWS_FILE, GOOGLE_FILE};
use ini::Ini;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key};
use object_store::azure::{AzureConfigKey as AzureKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as GcsKey};
use object_store::{ClientOptions, RetryConfig};
use url::{Host, Url};

use crate::fault::{Fault, Result};
use crate::places;
use crate::rules::{Bucket, Service, SignIn};
use super::cloud::Client;

pub(super) fn client(bucket: &Bucket) -> Result<Box<dyn Client>> {
    #[allow(deprecated, reason = "ring, as in sandbox, has no post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match bucket.service {
        Service::S3 => s3(bucket),
        Service::Gcs => gcs(bucket),
        Service::Azure => azure(bucket),
    }
}

fn s3(bucket: &Bucket) -> Result<Box<dyn Client>> {
    let mut builder = AmazonS3Builder::new();
    let mut take = |names: &[&str]| {
        let found = variables(names).into_iter().flatten();
        builder = found.fold(builder.clone(), |own, (key, text)| own.with_config(key, text));
    };
    let keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    let role = ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"];
    let has = |names: &[&str]| bucket.profile.is_none() && variables::<S3Key>(names).is_some();
    ["AWS_DEFAULT_REGION", "AWS_REGION"].iter().for_each(|name| take(&[name]));
    match bucket.sign_in {
        SignIn::Anonymous => builder = builder.with_skip_signature(true),
        SignIn::Instance => {
            take(&["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"]);
            take(&["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]);
        }
        SignIn::Keys if has(&keys) => {
            [&keys[..], &["AWS_SESSION_TOKEN"]].into_iter().for_each(take)
        }
        SignIn::Keys if has(&role) => take(&role),
        SignIn::Keys => builder = with_profile(builder, bucket)?,
    }
    let (endpoint, options) = endpoint(bucket, &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"])?;
    builder = endpoint.into_iter().fold(builder, AmazonS3Builder::with_endpoint);
    builder = bucket.region.iter().fold(builder, AmazonS3Builder::with_region);
    let builder = builder.with_bucket_name(&bucket.name).with_client_options(options);
    built(builder.with_retry(retry()).build())
}

fn with_profile(builder: AmazonS3Builder, bucket: &Bucket) -> Result<AmazonS3Builder> {
    let name = bucket.profile.clone().or(variable("AWS_PROFILE")).unwrap_or("default".into());
    // Its error would quote a key.
    let file = Ini::load_from_file_noescape(key_file("AWS_SHARED_CREDENTIALS_FILE", AWS_FILE)?);
    let field = |key| file.as_ref().ok()?.get_from(Some(&name), key);
    let (Some(id), Some(secret)) = (field("aws_access_key_id"), field("aws_secret_access_key"))
    else {
        return Err(missing(&format!(
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or keys under [{name}] in ~/{AWS_FILE}"
        )));
    };
    let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
    Ok(field("aws_session_token").into_iter().fold(builder, AmazonS3Builder::with_token))
}

fn gcs(bucket: &Bucket) -> Result<Box<dyn Client>> {
    let builder = GoogleCloudStorageBuilder::new();
    let file = key_file("GOOGLE_APPLICATION_CREDENTIALS", GOOGLE_FILE)?;
    let given = ["GOOGLE_BEARER_TOKEN", "GOOGLE_SERVICE_ACCOUNT_KEY"].into_iter();
    let given = given.filter_map(|name| variables::<GcsKey>(&[name])).flatten().next();
    let builder = match (bucket.sign_in, given) {
        (SignIn::Anonymous, _) => builder.with_bearer_token("").with_skip_signature(true),
        // The library would prefer it, and act as the user.
        (SignIn::Instance, _)
            if places::home().map_err(Fault::failed)?.join(GOOGLE_FILE).exists() =>
        {
            return Err(Fault::failed(format!(
                "sign_in = \"instance\" cannot be used while there is a ~/{GOOGLE_FILE}"
            )));
        }
        (SignIn::Instance, _) => builder,
        (SignIn::Keys, Some((key, text))) => builder.with_config(key, text),
        _ if file.is_file() => builder.with_application_credentials(file.to_string_lossy()),
        _ => {
            return Err(missing(
                "GOOGLE_APPLICATION_CREDENTIALS, or `gcloud auth application-default login`",
            ));
        }
    };
    let (endpoint, options) = endpoint(bucket, &[])?;
    let builder = endpoint.iter().fold(builder, |own, url| own.with_base_url(url));
    let builder = builder.with_bucket_name(&bucket.name).with_client_options(options);
    built(builder.with_retry(retry()).build())
}

fn azure(bucket: &Bucket) -> Result<Box<dyn Client>> {
    const WAYS: [(&str, &[&str]); 6] = [
        ("access_key", &["AZURE_STORAGE_ACCOUNT_KEY"]),
        ("sas_token", &["AZURE_STORAGE_SAS_TOKEN"]),
        ("bearer_token", &["AZURE_STORAGE_TOKEN"]),
        ("client_secret", &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET"]),
        (
            "workload_identity",
            &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE"],
        ),
        ("managed_identity", &["AZURE_CLIENT_ID"]),
    ];
    let account = bucket.account.clone().or(variable("AZURE_STORAGE_ACCOUNT_NAME"));
    let account = account.ok_or(Fault::failed("the rules must give this root an account"))?;
    let [with_keys @ .., (managed, identity)] = WAYS;
    let (way, found) = match bucket.sign_in {
        SignIn::Anonymous => ("bearer_token", vec![(AzureKey::Token, String::new())]),
        SignIn::Instance => (managed, variables(identity).unwrap_or_default()),
        SignIn::Keys => (with_keys.iter().find_map(|(way, names)| Some((*way, variables(names)?))))
            .ok_or(missing("AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN"))?,
    };
    let builder = MicrosoftAzureBuilder::new().with_config(AzureKey::CredentialType, way);
    let builder = found.into_iter().fold(builder, |own, (key, text)| own.with_config(key, text));
    let (endpoint, options) = endpoint(bucket, &[])?;
    let builder = endpoint.into_iter().fold(builder, MicrosoftAzureBuilder::with_endpoint);
    let builder = builder.with_account(account).with_container_name(&bucket.name);
    let builder = builder.with_skip_signature(bucket.sign_in == SignIn::Anonymous);
    built(builder.with_client_options(options).with_retry(retry()).build())
}

/// Plain HTTP is for this machine, or for an endpoint that the rules spell out.
fn endpoint(bucket: &Bucket, names: &[&str]) -> Result<(Option<String>, ClientOptions)> {
    let is_safe = |url: &Url| match url.host() {
        _ if url.scheme() == "https" => true,
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    let given = names.iter().filter(|_| bucket.endpoint.is_none()).find_map(|name| {
        let words = format!("{name} must be an https URL: set any other as endpoint in the rules");
        Some(variable(name)?.parse().ok().filter(is_safe).ok_or(Fault::failed(words)))
    });
    let url = bucket.endpoint.clone().or(given.transpose()?);
    let is_plain = url.as_ref().is_some_and(|url| url.scheme() == "http");
    // A large file streams for as long as `time` under [limits] allows.
    let options = ClientOptions::new().with_allow_http(is_plain).with_timeout_disabled();
    Ok((url.map(|url| url.as_str().trim_end_matches('/').into()), options))
}

fn retry() -> RetryConfig {
    RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(10), ..Default::default() }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// As object_store's settings, if all are set.
fn variables<Key: std::str::FromStr>(names: &[&str]) -> Option<Vec<(Key, String)>> {
    names.iter().map(|name| Some((name.to_lowercase().parse().ok()?, variable(name)?))).collect()
}

fn key_file(name: &str, in_home: &str) -> Result<PathBuf> {
    let usual = places::home().map_err(Fault::failed)?.join(in_home);
    Ok(variable(name).map_or(usual, Into::into))
}

fn missing(what: &str) -> Fault {
    Fault::failed(format!(
        "the door has no sign-in for this root: it needs {what}, or sign_in in its rules"
    ))
}

/// The error could quote the credentials.
fn built(client: object_store::Result<impl Client>) -> Result<Box<dyn Client>> {
    let words = "the door's sign-in for this root is malformed, or it finds no CA certificates";
    Ok(Box::new(client.map_err(|_| Fault::failed(words))?))
}
