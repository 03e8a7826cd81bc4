//! The run's CA for those who read no PEM bundle: Java, and Chromium through NSS.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use common::paths::Resolved;
use launcher::MountKind;
use policy::Project;
use rusqlite::{Connection, MAIN_DB, params_from_iter};
use sha1::{Digest, Sha1};

use super::View;

/// Their names among the sandbox's own files.
pub const JAVA: &str = "cacerts";
pub const NSS: &str = "cert9.db";

/// The distributions' JDKs link to these.
const JAVA_STORES: [&str; 3] = [
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/java/cacerts",
    "/var/lib/ca-certificates/java-cacerts",
];

impl View {
    pub(crate) fn add_key_stores(&mut self, project: &Project) {
        let on_path = project
            .program("java".as_ref())
            .and_then(|java| Some(java.canonicalize().ok()?.parent()?.parent()?.into()));
        let homes = [on_path, std::env::var_os("JAVA_HOME").map(PathBuf::from)];
        let stores = homes.into_iter().flatten().map(|home| home.join("lib/security/cacerts"));
        let stores = stores
            .chain(JAVA_STORES.map(PathBuf::from))
            .filter_map(|path| project.resolve(&path, &self.writable).ok());
        let stores: BTreeSet<_> =
            stores.map(|found| found.real).filter(|real| real.is_file()).collect();
        for real in stores {
            if self.access(&real) == Some(launcher::Access::Read) {
                self.replaced.push((real, JAVA.into()));
            }
        }
        // NSS wants to write beside it, and two runs of one project have two CAs.
        let real = project.home.real.join(".pki/nssdb");
        if self.is_private(&real) {
            self.add(Resolved::direct(real), MountKind::Seeded(NSS.into()), "it has the run's CA");
        }
    }
}

/// In the JKS format, which every JDK reads without its password.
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

/// A row is a PKCS #11 object, and a column is `a` and an attribute's number. NSS adds the columns
/// that it misses.
pub fn nss(pem: &str) -> Result<Vec<u8>> {
    const COLUMNS: &str = "a0, a1, a2, a3, a11, a80, a81, a82, a101, a170, ace536358, ace5363b4";
    const CERTIFICATE: &[u8] = &[0, 0, 0, 1];
    const X509: &[u8] = &[0; 4];
    const TRUST: &[u8] = b"\xceSCS";
    const TRUSTED_CA: &[u8] = b"\xceSCR";
    let mut database = Connection::open_in_memory()?;
    database.execute_batch(&format!(
        "PRAGMA page_size = 1024; CREATE TABLE nssPublic (id PRIMARY KEY, {COLUMNS})"
    ))?;
    let mut insert = database.prepare(&format!(
        "INSERT INTO nssPublic VALUES ((SELECT count(*) + 1 FROM nssPublic){})",
        ", nullif(?, x'')".repeat(12)
    ))?;
    for (index, der) in certificates(pem).enumerate() {
        let [serial, _, issuer, _, subject] =
            fields(&der).context("a CA's certificate is malformed")?;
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

/// `pem` is as [`netpolicy::CaBundle`] writes it. rustls decodes in constant time, which would add
/// milliseconds to each start, as would ring's SHA-1.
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

/// A certificate's first five fields after its version, each with its tag.
fn fields(der: &[u8]) -> Option<[&[u8]; 5]> {
    let mut rest = element(element(der)?.1)?.1;
    let all = std::iter::from_fn(|| rest.split_off(..element(rest)?.0));
    all.skip_while(|field| field[0] == 0xa0).take(5).collect::<Vec<_>>().try_into().ok()
}

/// The whole length of the first DER element, and its contents.
fn element(der: &[u8]) -> Option<(usize, &[u8])> {
    let (start, length) = match usize::from(*der.get(1)?) {
        short @ ..0x80 => (2, short),
        long @ ..0x84 => (
            long - 0x7e,
            der.get(2..long - 0x7e)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)),
        ),
        _ => return None,
    };
    Some((start + length, der.get(start..start + length)?))
}
