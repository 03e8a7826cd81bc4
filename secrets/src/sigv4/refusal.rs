//! Why a request is not signed again.

/// Why a request or an upload is not signed again for AWS.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SigningRefusal {
    #[error("the request cannot be signed for AWS: {0}")]
    CannotSign(SignatureFault),
    #[error("the request's signature is not the one that was checked")]
    SignatureChanged,
    #[error("the request is too long once its placeholders are swapped")]
    TooLong,
    #[error("a signed chunk is larger than 1 MB: upload in smaller chunks")]
    ChunkTooLarge,
    #[error("the body is not in signed chunks, as its x-amz-content-sha256 says")]
    MalformedChunks,
}

/// What is wrong with the signature that the client made.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SignatureFault {
    #[error("it has a version 2 signature; in boto3, set signature_version=\"s3v4\"")]
    Version2,
    #[error("of its algorithms only SigV4 is supported")]
    UnsupportedAlgorithm,
    #[error("its signed headers are too many, or not in order")]
    BadHeaderList,
    #[error("no placeholder has signed it; declare the secret access key for this host too")]
    UnknownKey,
    #[error("its X-Amz-Date is malformed, or more than 15 minutes ahead")]
    BadDate,
    #[error("its signature does not cover the host")]
    HostNotSigned,
    #[error("signed event streams are not supported")]
    EventStream,
}

impl From<SignatureFault> for SigningRefusal {
    fn from(fault: SignatureFault) -> Self {
        Self::CannotSign(fault)
    }
}
