//! The client's login to the proxy. It uses SCRAM, which a URL with `channel_binding=require` needs.

use std::io;
use std::num::NonZeroU32;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use ring::{hmac, pbkdf2};
use secrets::DatabaseSecret;
use tokio::io::AsyncReadExt;

use super::wire::{self, authentication};
use crate::error::DatabaseRefusal;
use crate::protocol::database::session::{LoginError, placeholder};
use crate::protocol::database::stream::Stream;

const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;
/// Some drivers refuse fewer.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).expect("it is not zero");

/// Returns the one of `secrets` whose placeholder the client has.
pub(super) async fn identify(
    client: &mut Stream,
    secrets: Vec<DatabaseSecret>,
) -> Result<DatabaseSecret, LoginError> {
    if let Some(secret) = secrets.iter().find(|secret| !secret.database.has_password) {
        return Ok(secret.clone());
    }
    let malformed = || io::Error::from(io::ErrorKind::InvalidData);
    let mechanisms =
        if client.is_tls() { "SCRAM-SHA-256-PLUS\0SCRAM-SHA-256\0\0" } else { "SCRAM-SHA-256\0\0" };
    client.send(&authentication(SASL, mechanisms.as_bytes())).await?;
    let first = read_answer(client).await?;
    let (client_first, nonce) = wire::scram_first(&first).ok_or_else(malformed)?;

    let salt = common::random_bytes::<18>()?;
    let server_first = format!("r={nonce}{0},s={0},i={ITERATIONS}", BASE64_STANDARD.encode(salt));
    client.send(&authentication(SASL_CONTINUE, server_first.as_bytes())).await?;
    // The channel binding is not checked: nobody can stand between the client and the proxy.
    let last = read_answer(client).await?;
    let (client_final, proof) = wire::scram_final(&last).ok_or_else(malformed)?;

    let signed = format!("{client_first},{server_first},{client_final}");
    for secret in &secrets {
        let (expected, signature) = proof_and_signature(placeholder(secret), &salt, &signed);
        if expected == proof {
            client.send(&authentication(SASL_FINAL, format!("v={signature}").as_bytes())).await?;
            return Ok(secret.clone());
        }
    }
    Err(DatabaseRefusal::WrongPassword(secrets[0].name.clone()).into())
}

/// Reads a message that has a type, and returns that and the body.
pub(super) async fn read_message(stream: &mut Stream) -> io::Result<(u8, Vec<u8>)> {
    Ok((stream.read_u8().await?, read_body(stream).await?))
}

pub(super) async fn read_body(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await?.checked_sub(4).ok_or(io::ErrorKind::InvalidData)?;
    stream.receive(length as usize).await
}

async fn read_answer(client: &mut Stream) -> io::Result<Vec<u8>> {
    match read_message(client).await? {
        (b'p', body) => Ok(body),
        // A client that has no password says goodbye, and asks its user for one.
        (b'X', _) => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// The client's proof and the server's signature of RFC 5802, both in base64.
fn proof_and_signature(password: &[u8], salt: &[u8], signed: &str) -> (String, String) {
    let mac = |key: &[u8], text: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text);
    let mut salted = [0; SHA256_OUTPUT_LEN];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, salt, password, &mut salted);
    let client_key = mac(&salted, b"Client Key");
    let client_signature = mac(digest(&SHA256, client_key.as_ref()).as_ref(), signed.as_bytes());
    let proof = Vec::from_iter(
        client_key.as_ref().iter().zip(client_signature.as_ref()).map(|(key, mask)| key ^ mask),
    );
    let server_signature = mac(mac(&salted, b"Server Key").as_ref(), signed.as_bytes());
    (BASE64_STANDARD.encode(proof), BASE64_STANDARD.encode(server_signature))
}
