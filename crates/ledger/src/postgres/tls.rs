//! TLS, with libpq's meaning of `sslmode` and `sslrootcert`.

use std::{
    env,
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::Encode;

use super::{
    BadUrl,
    certificate::{self, INTERMEDIATES_MAX},
};

/// The value of `sslrootcert` that selects the system's roots.
const SYSTEM_ROOTS: &str = "system";
/// Relative to the home directory.
const DEFAULT_ROOT_FILE: &str = ".postgresql/root.crt";

/// `mode` and `root_file` are the URL's `sslmode` and `sslrootcert`. The environment supplies those
/// that are `None`.
pub(super) fn configure(
    mode: Option<String>,
    root_file: Option<PathBuf>,
) -> Result<(SslMode, MakeRustlsConnect), BadUrl> {
    let read_variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let mode = mode.or_else(|| Some(read_variable("PGSSLMODE")?.to_string_lossy().into_owned()));
    let root_file = root_file.or_else(|| read_variable("PGSSLROOTCERT").map(PathBuf::from));
    let root_file = root_file.filter(|file| !file.is_empty());
    let find_default_file =
        || Some(env::home_dir()?.join(DEFAULT_ROOT_FILE)).filter(|it| it.exists());

    let (ssl_mode, trust) = match (mode.as_deref(), root_file) {
        (None | Some("verify-full"), Some(file)) if file == Path::new(SYSTEM_ROOTS) => {
            (SslMode::Require, Some(Trust::load(None, true)?))
        }
        (_, Some(file)) if file == Path::new(SYSTEM_ROOTS) => {
            return Err(BadUrl("needs `sslmode=verify-full` with `sslrootcert=system`".into()));
        }
        (Some("disable"), _) => (SslMode::Disable, None),
        (None | Some("allow" | "prefer"), None) => (SslMode::Prefer, None),
        // libpq would fall back to plaintext for the first three, and so skip the verification.
        (None | Some("allow" | "prefer" | "require"), file) => {
            let file = file.or_else(find_default_file);
            (SslMode::Require, file.map(|file| Trust::load(Some(&file), false)).transpose()?)
        }
        (Some(mode @ ("verify-ca" | "verify-full")), file) => {
            let file = file.or_else(find_default_file);
            // Anyone can get a certificate for some name from one of the system's roots.
            let checks_name = mode == "verify-full" || file.is_none();
            (SslMode::Require, Some(Trust::load(file.as_deref(), checks_name)?))
        }
        (Some(_), _) => {
            let modes = "disable, allow, prefer, require, verify-ca or verify-full";
            return Err(BadUrl(format!("needs an `sslmode` (or PGSSLMODE) of {modes}")));
        }
    };
    Ok((ssl_mode, build_connector(trust)?))
}

fn build_connector(trust: Option<Trust>) -> Result<MakeRustlsConnect, BadUrl> {
    // Named here, so that the host need not install a provider for the whole process.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = Verifier { trust, algorithms: provider.signature_verification_algorithms };
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(unusable)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn unusable(cause: impl Display) -> BadUrl {
    BadUrl(format!("asks for TLS that cannot be set up: {cause}"))
}

/// What a server's certificate is verified against.
#[derive(Debug)]
struct Trust {
    roots: Vec<CertificateDer<'static>>,
    root_store: RootCertStore,
    checks_name: bool,
}

impl Trust {
    /// Without a `root_file`, it loads the system's roots.
    fn load(root_file: Option<&Path>, checks_name: bool) -> Result<Self, BadUrl> {
        let roots: Vec<_> = match root_file {
            Some(file) => CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect)
                .map_err(|cause| unusable(format!("`sslrootcert`: {cause}")))?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut root_store = RootCertStore::empty();
        root_store.add_parsable_certificates(roots.iter().cloned());
        if root_store.is_empty() {
            return Err(unusable(
                "no root certificate was found; name a PEM file with `sslrootcert`",
            ));
        }
        Ok(Self { roots, root_store, checks_name })
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None`: the connection is encrypted, but the server is not authenticated.
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(Trust { roots, root_store, checks_name }) = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        let algorithms = self.algorithms.all;
        let by_webpki = ParsedCertificate::try_from(leaf).and_then(|leaf| {
            verify_server_cert_signed_by_trust_anchor(
                &leaf,
                root_store,
                intermediates,
                now,
                algorithms,
            )?;
            if *checks_name { verify_server_name(&leaf, host) } else { Ok(()) }
        });
        if by_webpki.is_err() {
            let parse_all = |all: &[CertificateDer<'_>]| -> Vec<_> {
                all.iter().filter_map(|bytes| certificate::parse(bytes).ok()).collect()
            };
            let leaf = certificate::parse(leaf)?;
            let intermediates =
                parse_all(&intermediates[..intermediates.len().min(INTERMEDIATES_MAX)]);
            certificate::verify_chain(&leaf, &intermediates, &parse_all(roots), now, algorithms)?;
            if *checks_name {
                certificate::verify_name(&leaf, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(leaf).is_ok() {
            return crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms);
        }
        let leaf = certificate::parse(leaf)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let is_valid = schemes.flat_map(|(_, algorithms)| *algorithms).any(|algorithm| {
            certificate::is_valid_signature(&leaf, *algorithm, message, signed.signature())
        });
        is_valid
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(leaf).is_ok() {
            return crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms);
        }
        let key = certificate::parse(leaf)?.tbs_certificate().subject_public_key_info().to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
