//! Verifies a server whose certificate is itself among the trusted ones.
//!
//! `openssl req -x509` marks such a certificate as a CA, and often names the host only in the subject.
//! OpenSSL accepts both, and webpki neither. The user has trusted these very bytes, so no chain is needed.

use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::ext::pkix::{ExtendedKeyUsage, SubjectAltName};

/// Checks the dates and the purpose of a trusted certificate, and that it is for `name`, if one is given.
pub(super) fn verify_trusted(
    der: &CertificateDer<'_>,
    name: Option<&ServerName<'_>>,
    now: UnixTime,
) -> Result<(), Error> {
    let malformed = |_| CertificateError::BadEncoding;
    let certificate = Certificate::from_der(der).map_err(malformed)?;
    let fields = certificate.tbs_certificate();
    if now.as_secs() < fields.validity().not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now.as_secs() > fields.validity().not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired.into());
    }
    let purposes = fields.get_extension::<ExtendedKeyUsage>().map_err(malformed)?;
    if purposes.is_some_and(|(_, purposes)| !purposes.0.contains(&ID_KP_SERVER_AUTH)) {
        return Err(CertificateError::InvalidPurpose.into());
    }
    let Some(name) = name else { return Ok(()) };
    if fields.get_extension::<SubjectAltName>().map_err(malformed)?.is_some() {
        return verify_server_name(&ParsedCertificate::try_from(der)?, name);
    }
    match fields.subject().common_name().map_err(malformed)? {
        Some(common_name) if is_for(&common_name.value(), name) => Ok(()),
        _ => Err(CertificateError::NotValidForName.into()),
    }
}

/// True if a certificate names itself as its issuer.
pub(super) fn is_self_issued(der: &CertificateDer<'_>) -> bool {
    Certificate::from_der(der).is_ok_and(|certificate| {
        certificate.tbs_certificate().issuer() == certificate.tbs_certificate().subject()
    })
}

fn is_for(common_name: &str, name: &ServerName<'_>) -> bool {
    let text = name.to_str();
    match (common_name.strip_prefix("*."), name) {
        (Some(parent), ServerName::DnsName(_)) if parent.contains('.') => {
            text.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(parent))
        }
        _ => text.eq_ignore_ascii_case(common_name),
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};

    use super::*;

    fn verify(common_name: &str, change: fn(&mut CertificateParams)) -> bool {
        let mut params = CertificateParams::default();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, common_name);
        change(&mut params);
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        let name = ServerName::try_from("a.example.com").unwrap();
        verify_trusted(certificate.der(), Some(&name), UnixTime::now()).is_ok()
    }

    #[test]
    fn a_trusted_certificate_still_needs_its_name_its_dates_and_its_purpose() {
        assert!(verify("A.example.com", |_| {}) && verify("*.example.com", |_| {}));
        assert!(!verify("b.example.com", |_| {}) && !verify("*.com", |_| {}));
        let changes: [fn(&mut CertificateParams); 4] = [
            |params| params.not_after = date_time_ymd(2001, 1, 1),
            |params| params.not_before = date_time_ymd(3001, 1, 1),
            |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth],
            |params| {
                params.subject_alt_names =
                    vec![rcgen::SanType::DnsName("b.example.com".try_into().unwrap())]
            },
        ];
        assert_eq!(changes.map(|change| verify("a.example.com", change)), [false; 4]);
    }
}
