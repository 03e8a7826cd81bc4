//! Adds the presets `aws` and `gcloud`: the user's credentials, and rules for what the user has named.
//!
//! Anybody can own a bucket or a server in a cloud's domain. So the credentials are good for the whole
//! domain, and the rules open only the named parts of it.

use netpolicy::{Host, HttpUrl, Pattern};
use secrets::{Name, Placeholder, SecretSpec};

use super::credentials::PresetError;
use crate::credentials::{AwsPart, Cloud};
use crate::model::Policy;
use crate::origin::{Located, Origin};
use crate::parse::{ParseError, parse};
use crate::presets::cloud_settings::{aws_setting, gcloud_project, variable};
use crate::presets::{CloudProvider, Preset};
use crate::project::Project;
use crate::secret::{Secret, Source};
use crate::warning::Warning;

/// The variable in which gcloud takes an access token.
pub const GCLOUD_TOKEN: &str = "CLOUDSDK_AUTH_ACCESS_TOKEN";
/// The AWS CLI's commands whose host has another name.
const AWS_HOST_NAMES: [(&str, &str); 12] = [
    ("apigatewayv2", "apigateway"),
    ("cloudwatch", "monitoring"),
    ("ecr", "api.ecr"),
    ("efs", "elasticfilesystem"),
    ("elb", "elasticloadbalancing"),
    ("elbv2", "elasticloadbalancing"),
    ("emr", "elasticmapreduce"),
    ("opensearch", "es"),
    ("sagemaker", "api.sagemaker"),
    ("ses", "email"),
    ("sesv2", "email"),
    ("stepfunctions", "states"),
];
/// The services that have one host for all regions.
const AWS_GLOBAL_HOSTS: [(&str, &str); 6] = [
    ("budgets", "budgets"),
    ("ce", "ce.us-east-1"),
    ("cloudfront", "cloudfront"),
    ("iam", "iam"),
    ("organizations", "organizations.us-east-1"),
    ("route53", "route53"),
];

/// What a cloud's preset has added.
pub struct Added {
    /// The buckets and services, for the user.
    pub names: Vec<String>,
    pub secrets: Vec<Name>,
}

/// The rules for one bucket or service.
type Rules = Located<Vec<String>>;

/// The rules, the hosts that may get the credentials, and the names of those.
type Parts = (Vec<Rules>, Vec<Pattern>, Vec<Name>);

pub fn add(
    policy: &mut Policy,
    project: &Project,
    preset: &'static Preset,
    provider: CloudProvider,
    warnings: &mut Vec<Warning>,
) -> Result<Added, PresetError> {
    let origin = Origin::Preset(preset.name);
    let cloud = std::mem::take(if provider == CloudProvider::Aws {
        &mut policy.aws
    } else {
        &mut policy.gcloud
    });
    let (rules, hosts, secrets) = match provider {
        CloudProvider::Aws => add_aws(policy, project, &origin, &cloud, warnings)?,
        CloudProvider::Google => add_google(policy, project, &origin, &cloud)?,
    };
    for Located { value: rules, origin } in rules {
        for rule in rules {
            policy.ensure_allow_rule(&origin, &rule)?;
            // These hosts serve every customer, so they must not take a stranger's key.
            let host: Pattern = parse(
                rule.rsplit(' ').next().and_then(|rest| rest.split('/').next()).unwrap_or_default(),
            )?;
            if !policy.exclusive_hosts.contains(&host) && !secrets.is_empty() {
                policy.exclusive_hosts.push(host);
            }
        }
    }
    if !policy
        .network
        .allow
        .iter()
        .any(|rule| hosts.iter().any(|host| host.overlaps(rule.pattern())))
    {
        warnings.push(Warning::NothingOfCloud { preset: preset.name });
    }
    let buckets = cloud.buckets.iter().map(|name| format!("the bucket {}", name.value));
    Ok(Added {
        names: buckets.chain(cloud.services.iter().map(|name| name.value.clone())).collect(),
        secrets,
    })
}

fn add_aws(
    policy: &mut Policy,
    project: &Project,
    origin: &Origin,
    cloud: &Cloud,
    warnings: &mut Vec<Warning>,
) -> Result<Parts, PresetError> {
    let setting = |key| aws_setting(project, cloud.profile.as_deref(), key);
    let region = cloud
        .region
        .clone()
        .or_else(|| variable("AWS_REGION"))
        .or_else(|| variable("AWS_DEFAULT_REGION"));
    let is_plain = |region: &String| {
        region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let region = region.or_else(|| setting("region")).filter(is_plain);
    // The credentials are for this server if there is one, and then do not go to AWS.
    let users_endpoint = variable("AWS_ENDPOINT_URL").or_else(|| setting("endpoint_url"));
    let [endpoint, s3_endpoint] = [users_endpoint, variable("AWS_ENDPOINT_URL_S3")]
        .map(|text| text.filter(|_| cloud.endpoint.is_none()).map(|text| HttpUrl::parse(&text)));
    if matches!(endpoint, Some(None)) || matches!(s3_endpoint, Some(None)) {
        warnings.push(Warning::BadAwsEndpoint);
        return Ok(Default::default());
    }
    let (endpoint, s3_endpoint) =
        (cloud.endpoint.clone().or(endpoint.flatten()), s3_endpoint.flatten());
    for name in ["AWS_REGION", "AWS_DEFAULT_REGION"] {
        region.iter().try_for_each(|region| policy.set_default(origin, name, region))?;
    }
    let domain = if region.as_ref().is_some_and(|region| region.starts_with("cn-")) {
        "amazonaws.com.cn"
    } else {
        "amazonaws.com"
    };
    let (mut hosts, mut plaintext) = (Vec::new(), Vec::new());
    for (name, url) in [("AWS_ENDPOINT_URL", &endpoint), ("AWS_ENDPOINT_URL_S3", &s3_endpoint)] {
        let Some(url) = url else { continue };
        policy.set_default(origin, name, url.without_query().trim_end_matches('/'))?;
        let host: Pattern = parse(&url.target.to_string())?;
        plaintext.extend((!url.tls).then(|| host.clone()));
        hosts.push(host);
    }
    if endpoint.is_none() && (s3_endpoint.is_none() || !cloud.services.is_empty()) {
        hosts.push(parse(&format!("**.{domain}"))?);
    }
    let servers = [&endpoint, &s3_endpoint].map(|url| Some(url.as_ref()?.target.to_string()));
    let rules = aws_rules(cloud, region.as_deref().unwrap_or("us-east-1"), domain, servers);

    let names = AwsPart::ALL
        .map(|part| parse::<Name>(part.variable()))
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?;
    if names.iter().any(|name| policy.defines(name)) {
        return Ok((
            rules,
            hosts,
            names.into_iter().filter(|name| policy.secrets.contains_key(name)).collect(),
        ));
    }
    let is_in_variables = cloud.profile.is_none() && variable(AwsPart::KeyId.variable()).is_some();
    for (part, name) in AwsPart::ALL.into_iter().zip(&names) {
        let source = match is_in_variables {
            true if variable(name.as_str()).is_none() => continue,
            true => Source::Env(name.clone()),
            false => Source::Aws { profile: cloud.profile.clone(), part },
        };
        let (places, placeholder): (&[&str], _) = match part {
            AwsPart::KeyId => (&["header:authorization", "query"], Placeholder::Lookalike),
            AwsPart::SecretKey => (&["sigv4"], Placeholder::Named),
            AwsPart::SessionToken => {
                (&["header:x-amz-security-token", "query"], Placeholder::Named)
            }
        };
        let spec = SecretSpec {
            hosts: hosts.clone(),
            plaintext: plaintext.clone(),
            places: Some(places.iter().map(|place| parse(place)).collect::<Result<_, _>>()?),
            placeholder,
            ..SecretSpec::new(name.clone())
        };
        policy.secrets.insert(name.clone(), Secret::new(spec, origin.holding(source)));
    }
    Ok((rules, hosts, names.into_iter().take(2).collect()))
}

/// `server` stands in for all of AWS, and `s3_server` for S3 alone.
fn aws_rules(
    cloud: &Cloud,
    region: &str,
    domain: &str,
    [server, s3_server]: [Option<String>; 2],
) -> Vec<Rules> {
    let s3_server = s3_server.as_ref().or(server.as_ref());
    let bucket = |name: &str| {
        if let Some(server) = s3_server {
            return bucket_paths(server, name);
        }
        let services = [format!("s3.{region}.{domain}"), format!("s3.{domain}")];
        // A name with a dot fits no certificate, so clients put it in the path.
        match name.contains('.') {
            true => services.iter().flat_map(|host| bucket_paths(host, name)).collect(),
            false => services.iter().map(|host| format!("{name}.{host}")).collect(),
        }
    };
    let service = |name: &str| {
        match (name, s3_server, &server) {
            ("s3", Some(server), _) => return vec![server.clone()],
            // Every other path of such a server is a bucket's.
            (_, _, Some(server)) => return vec![format!("POST {server}/")],
            _ => {}
        }
        let find = |table: &[(&str, &'static str)]| {
            table.iter().find(|(own, _)| *own == name).map(|(_, host)| *host)
        };
        match find(&AWS_GLOBAL_HOSTS) {
            Some(host) => vec![format!("{host}.{domain}")],
            None if name == "sts" => {
                vec![format!("sts.{region}.{domain}"), format!("sts.{domain}")]
            }
            None => vec![format!("{}.{region}.{domain}", find(&AWS_HOST_NAMES).unwrap_or(name))],
        }
    };
    let buckets = cloud.buckets.iter().map(|name| name.origin.holding(bucket(&name.value)));
    buckets
        .chain(cloud.services.iter().map(|name| name.origin.holding(service(&name.value))))
        .collect()
}

fn bucket_paths(host: &str, bucket: &str) -> Vec<String> {
    vec![format!("* {host}/{bucket}"), format!("* {host}/{bucket}/**")]
}

fn add_google(
    policy: &mut Policy,
    project: &Project,
    origin: &Origin,
    cloud: &Cloud,
) -> Result<Parts, PresetError> {
    let buckets = cloud
        .buckets
        .iter()
        .map(|name| name.origin.holding(google_bucket_rules(&name.value, &cloud.buckets)));
    let services = cloud
        .services
        .iter()
        .map(|name| name.origin.holding(vec![format!("{}.googleapis.com", name.value)]));
    let (rules, hosts, name) = (
        buckets.chain(services).collect(),
        vec![parse("**.googleapis.com")?],
        parse::<Name>(GCLOUD_TOKEN)?,
    );

    let id = cloud
        .project
        .clone()
        .or_else(|| variable("CLOUDSDK_CORE_PROJECT"))
        .or_else(|| variable("GOOGLE_CLOUD_PROJECT"));
    if let Some(id) = id.or_else(|| gcloud_project(project, cloud.profile.as_deref())) {
        set_all(policy, origin, &["CLOUDSDK_CORE_PROJECT", "GOOGLE_CLOUD_PROJECT"], &id)?;
    }
    if !policy.defines(&name) {
        let source = match cloud.profile.is_none() && variable(GCLOUD_TOKEN).is_some() {
            true => Source::Env(name.clone()),
            false => Source::Gcloud { configuration: cloud.profile.clone() },
        };
        let places = Some(vec![parse("header:authorization")?]);
        let spec = SecretSpec { hosts: hosts.clone(), places, ..SecretSpec::new(name.clone()) };
        policy.secrets.insert(name.clone(), Secret::new(spec, origin.holding(source)));
    }
    if !policy.secrets.contains_key(&name) {
        return Ok((rules, hosts, Vec::new()));
    }
    // Terraform reads the first. Google's libraries ask a metadata server, which the proxy stands in for.
    policy.set_default(origin, "GOOGLE_OAUTH_ACCESS_TOKEN", &name.placeholder())?;
    set_all(policy, origin, &["GCE_METADATA_HOST", "GCE_METADATA_IP"], Host::LOGIN)?;
    Ok((rules, hosts, vec![name]))
}

/// All buckets share one host. A copy names a second bucket in its path, so a `POST` is allowed only
/// where that is known to be one of `all`.
fn google_bucket_rules(name: &str, all: &[Located<String>]) -> Vec<String> {
    let (host, bucket) = ("storage.googleapis.com", format!("storage/v1/b/{name}"));
    let mut rules = vec![
        format!("GET {host}/{bucket}"),
        format!("GET {host}/{bucket}/**"),
        format!("GET {host}/download/{bucket}/o/**"),
    ];
    rules.extend(["DELETE", "PATCH"].map(|method| format!("{method} {host}/{bucket}/o/**")));
    rules
        .extend(["upload", "resumable/upload"].map(|start| format!("* {host}/{start}/{bucket}/o")));
    rules.extend(
        ["GET", "HEAD"]
            .map(|method| format!("{method} {host}/{name}/**"))
            .into_iter()
            .filter(|_| !["storage", "download"].contains(&name)),
    );
    rules.push(format!("POST {host}/{bucket}/o/*/compose"));
    for other in all {
        rules.extend(
            ["copyTo", "rewriteTo"]
                .map(|action| format!("POST {host}/{bucket}/o/*/{action}/b/{}/o/**", other.value)),
        );
    }
    rules
}

fn set_all(
    policy: &mut Policy,
    origin: &Origin,
    names: &[&str],
    value: &str,
) -> Result<(), ParseError> {
    names.iter().try_for_each(|name| policy.set_default(origin, name, value))
}
