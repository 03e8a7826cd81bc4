//! Gives the run's CA to programs that read no PEM bundle: Java, and Chromium through NSS.

use std::collections::BTreeSet;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use common::paths::Resolved;
use launcher::{Access, MountKind};
use policy::Project;
use rusqlite::{Connection, MAIN_DB, params_from_iter};
use sha1::{Digest, Sha1};

use crate::view::{MountReason, View};

/// The name of the generated file that is Java's trust store.
pub const JAVA_FILE: &str = "cacerts";
/// The name of the generated file that is NSS's certificate database.
pub const NSS_FILE: &str = "cert9.db";

/// The distributions' JDKs link to these.
const JAVA_STORES: [&str; 3] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/java/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
];

/// Why the certificate database for NSS cannot be made.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum KeyStoreError {
    #[error("a CA's certificate is malformed")]
    MalformedCertificate,
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
}

/// Has generated files stand in for the trust stores of the visible JDKs, and for NSS's database.
pub fn add(view: &mut View, project: &Project) {
    let on_path = project
        .program("java".as_ref())
        .and_then(|java| Some(java.canonicalize().ok()?.parent()?.parent()?.into()));
    let homes = [on_path, std::env::var_os("JAVA_HOME").map(PathBuf::from)];
    let stores = homes.into_iter().flatten().map(|home| home.join("lib/security/cacerts"));
    let stores: BTreeSet<_> = stores
        .chain(JAVA_STORES.map(PathBuf::from))
        .filter_map(|path| Some(project.resolve(&path, &view.writable).ok()?.real))
        .collect();
    for store in stores {
        if store.is_file() && view.access(&store) == Some(Access::Read) {
            view.replaced.push((store, JAVA_FILE.into()));
        }
    }
    // The database gets a directory that ends with the run. NSS writes beside the database, and two
    // runs of one project share a private home but not a CA.
    let directory = project.home.real.join(".pki/nssdb");
    if view.is_private(&directory) {
        let kind = MountKind::Seeded(NSS_FILE.into());
        view.add(Resolved::direct(directory), kind, MountReason::NssDatabase);
    }
}

/// Makes a trust store in the JKS format, which every JDK reads without its password.
pub fn java(pem: &str) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let (magic, version, trusted, no_date) = (0xfeed_feed_u32, 2, 2u32, [0; 8]);
    let (mut store, mut count) = (Vec::with_capacity(pem.len()), 0u32);
    store.extend([magic, version, count].map(u32::to_be_bytes).as_flattened());
    for der in certificates(pem) {
        let (alias, length) = (text(&count.to_string()), (der.len() as u32).to_be_bytes());
        for part in [&trusted.to_be_bytes(), &alias[..], &no_date, &text("X.509"), &length, &der] {
            store.extend_from_slice(part);
        }
        count += 1;
    }
    store[8..12].copy_from_slice(&count.to_be_bytes());
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    // The format prescribes these words.
    let check = Sha1::new()
        .chain_update(password)
        .chain_update("Mighty Aphrodite")
        .chain_update(&store)
        .finalize();
    store.extend_from_slice(&check);
    store
}

/// Makes NSS's SQLite database, with a certificate and a trust record for each CA.
///
/// A row is a PKCS #11 object. A column's name is `a` and an attribute's number in hexadecimal. NSS
/// adds the columns that it misses.
pub fn nss(pem: &str) -> Result<Vec<u8>, KeyStoreError> {
    // Class, token, private, label, value, certificate type, issuer, serial number, subject,
    // modifiable, trust for servers, and the SHA-1 of the certificate.
    const COLUMNS: &str = "a0, a1, a2, a3, a11, a80, a81, a82, a101, a170, ace536358, ace5363b4";
    const CERTIFICATE: &[u8] = &[0, 0, 0, 1];
    const X509: &[u8] = &[0; 4];
    const TRUST: &[u8] = b"\xceSCS";
    const TRUSTED_CA: &[u8] = b"\xceSCR";
    let mut database = Connection::open_in_memory()?;
    database.execute_batch(&format!(
        "PRAGMA page_size = 1024; CREATE TABLE nssPublic (id PRIMARY KEY, {COLUMNS})"
    ))?;
    // An empty value stands for NULL.
    let mut insert = database.prepare(&format!(
        "INSERT INTO nssPublic VALUES ((SELECT count(*) + 1 FROM nssPublic){})",
        ", nullif(?, x'')".repeat(12)
    ))?;
    for (index, der) in certificates(pem).enumerate() {
        let [serial, _, issuer, _, subject] =
            fields(&der).ok_or(KeyStoreError::MalformedCertificate)?;
        let (label, hash) = (format!("sandbox {index}"), Sha1::digest(&der));
        let (label, yes, no, none): (_, &[u8], &[u8], &[u8]) = (label.as_bytes(), &[1], &[0], &[]);
        insert.execute(params_from_iter([
            CERTIFICATE,
            yes,
            no,
            label,
            &der,
            X509,
            issuer,
            serial,
            subject,
            yes,
            none,
            none,
        ]))?;
        insert.execute(params_from_iter([
            TRUST, yes, no, label, none, none, issuer, serial, none, yes, TRUSTED_CA, &hash,
        ]))?;
    }
    drop(insert);
    Ok(database.serialize(MAIN_DB)?.to_vec())
}

/// Decodes the certificates in `pem`, which must be as [`netpolicy::CaBundle`] writes it.
///
/// This does not use rustls's PEM parser, which decodes in constant time and would add milliseconds
/// to each start. ring's SHA-1 is avoided for the same reason.
fn certificates(pem: &str) -> impl Iterator<Item = Vec<u8>> {
    let (mut lines, mut body) = (pem.lines(), String::new());
    let next = move || {
        lines.next()?;
        body.clear();
        body.extend(lines.by_ref().take_while(|line| !line.starts_with('-')));
        Some(BASE64_STANDARD.decode(&body).ok())
    };
    std::iter::from_fn(next).flatten()
}

/// A certificate's serial number, signature algorithm, issuer, validity and subject, each with its
/// DER tag. The optional version in front of them has the tag 0xa0.
fn fields(der: &[u8]) -> Option<[&[u8]; 5]> {
    let mut rest = element(element(der)?.1)?.1;
    let all = std::iter::from_fn(|| rest.split_off(..element(rest)?.0));
    all.skip_while(|field| field[0] == 0xa0).take(5).collect::<Vec<_>>().try_into().ok()
}

/// The whole length of the first DER element, and its contents.
fn element(der: &[u8]) -> Option<(usize, &[u8])> {
    let (start, length) = match usize::from(*der.get(1)?) {
        length @ ..0x80 => (2, length),
        // The low bits say how many bytes the length has.
        marker @ ..0x84 => {
            let start = 2 + (marker - 0x80);
            (start, der.get(2..start)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
        }
        _ => return None,
    };
    Some((start + length, der.get(start..start + length)?))
}
