//! Verifying the server certificates that libpq accepts and webpki rejects: X.509 version 1, a
//! self-signed CA certificate, and a host name in the common name. The `openssl` commands in
//! PostgreSQL's manual produce all three.
//!
//! A certificate with name constraints or an unknown critical extension is rejected here, so a
//! chain that has one must satisfy webpki.

use std::net::IpAddr;

use rustls::{
    CertificateError,
    pki_types::{ServerName, SignatureVerificationAlgorithm, UnixTime},
};
use x509_cert::{
    Certificate,
    der::{
        self, Decode, Encode, EncodeValue,
        oid::{AssociatedOid, db::rfc5280::ID_KP_SERVER_AUTH},
    },
    ext::pkix::{
        BasicConstraints, ExtendedKeyUsage, KeyUsage, NameConstraints, SubjectAltName,
        name::GeneralName,
    },
};

/// Further certificates from the server are ignored. This bounds the signature checks.
pub(super) const INTERMEDIATES_MAX: usize = 8;

pub(super) type Algorithms = [&'static dyn SignatureVerificationAlgorithm];

pub(super) fn parse(bytes: &[u8]) -> Result<Certificate, CertificateError> {
    Certificate::from_der(bytes).map_err(|_| CertificateError::BadEncoding)
}

/// Succeeds if `leaf` is one of `roots`, or one of them has issued it through `intermediates`.
pub(super) fn verify_chain(
    leaf: &Certificate,
    intermediates: &[Certificate],
    roots: &[Certificate],
    now: UnixTime,
    algorithms: &Algorithms,
) -> Result<(), CertificateError> {
    check_usable(leaf, now)?;
    if roots.contains(leaf) {
        return Ok(());
    }
    let mut subject = leaf;
    for intermediate_count in 0..=intermediates.len() {
        let is_issuer = |issuer: &&Certificate| {
            has_signed(issuer, subject, algorithms)
                && check_usable(issuer, now).is_ok()
                && may_issue(issuer, intermediate_count, roots.contains(issuer)) == Ok(true)
        };
        if roots.iter().any(|root| is_issuer(&root)) {
            return Ok(());
        }
        let Some(issuer) = intermediates.iter().find(is_issuer) else { break };
        subject = issuer;
    }
    Err(CertificateError::UnknownIssuer)
}

fn check_usable(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let fields = certificate.tbs_certificate();
    if now.as_secs() < fields.validity().not_before.to_unix_duration().as_secs() {
        return Err(CertificateError::NotValidYet);
    }
    if now.as_secs() > fields.validity().not_after.to_unix_duration().as_secs() {
        return Err(CertificateError::Expired);
    }
    let handled =
        [BasicConstraints::OID, KeyUsage::OID, ExtendedKeyUsage::OID, SubjectAltName::OID];
    for extension in fields.extensions().into_iter().flatten() {
        let is_unhandled = extension.critical && !handled.contains(&extension.extn_id);
        if is_unhandled || extension.extn_id == NameConstraints::OID {
            return Err(CertificateError::UnhandledCriticalExtension);
        }
    }
    match fields.get_extension::<ExtendedKeyUsage>() {
        Ok(None) => Ok(()),
        Ok(Some((_, purposes))) if purposes.0.contains(&ID_KP_SERVER_AUTH) => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

/// Whether `issuer` is a CA that may have `intermediate_count` other CAs below it.
fn may_issue(issuer: &Certificate, intermediate_count: usize, is_root: bool) -> der::Result<bool> {
    let fields = issuer.tbs_certificate();
    if fields.get_extension::<KeyUsage>()?.is_some_and(|(_, usage)| !usage.key_cert_sign()) {
        return Ok(false);
    }
    Ok(match fields.get_extension::<BasicConstraints>()? {
        Some((_, BasicConstraints { ca, path_len_constraint })) => {
            ca && path_len_constraint.is_none_or(|max| intermediate_count <= max.into())
        }
        // As in OpenSSL, a self-issued version 1 root is a CA.
        None => is_root && fields.extensions().is_none() && fields.issuer() == fields.subject(),
    })
}

fn has_signed(issuer: &Certificate, subject: &Certificate, algorithms: &Algorithms) -> bool {
    let fields = subject.tbs_certificate();
    if fields.issuer() != issuer.tbs_certificate().subject() {
        return false;
    }
    let (Ok(message), Some(signature)) = (fields.to_der(), subject.signature().as_bytes()) else {
        return false;
    };
    algorithms.iter().any(|algorithm| {
        has_value(fields.signature(), &algorithm.signature_alg_id())
            && is_valid_signature(issuer, *algorithm, &message, signature)
    })
}

/// Whether the key of `signer` has made `signature` over `message` with `algorithm`.
pub(super) fn is_valid_signature(
    signer: &Certificate,
    algorithm: &dyn SignatureVerificationAlgorithm,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = signer.tbs_certificate().subject_public_key_info();
    has_value(&key.algorithm, &algorithm.public_key_alg_id())
        && algorithm
            .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
            .is_ok()
}

/// rustls gives an algorithm identifier as DER without its tag and length.
fn has_value(identifier: &impl EncodeValue, expected: &[u8]) -> bool {
    let mut buffer = vec![0; expected.len()];
    let mut writer = der::SliceWriter::new(&mut buffer);
    identifier.encode_value(&mut writer).is_ok() && writer.finish() == Ok(expected)
}

/// As in libpq, the common name counts only if no alternative name has the type of `host`.
pub(super) fn verify_name(
    leaf: &Certificate,
    host: &ServerName<'_>,
) -> Result<(), CertificateError> {
    let (fields, host) = (leaf.tbs_certificate(), host.to_str());
    let address = host.parse::<IpAddr>().ok();
    let alternatives =
        fields.get_extension::<SubjectAltName>().map_err(|_| CertificateError::BadEncoding)?;
    let mut uses_common_name = true;
    for name in alternatives.map_or_default(|(_, names)| names.0) {
        let is_match = match name {
            GeneralName::DnsName(pattern) => {
                uses_common_name &= address.is_some();
                matches_host(pattern.as_str(), &host)
            }
            GeneralName::IpAddress(octets) => {
                uses_common_name &= address.is_none();
                match address {
                    Some(IpAddr::V4(address)) => address.octets() == octets.as_bytes(),
                    Some(IpAddr::V6(address)) => address.octets() == octets.as_bytes(),
                    None => false,
                }
            }
            _ => false,
        };
        if is_match {
            return Ok(());
        }
    }
    match fields.subject().common_name() {
        Ok(Some(name)) if uses_common_name && matches_host(&name.value(), &host) => Ok(()),
        _ => Err(CertificateError::NotValidForName),
    }
}

/// A leading `*.` matches exactly one label.
fn matches_host(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, host_domain))) => domain.eq_ignore_ascii_case(host_domain),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}
