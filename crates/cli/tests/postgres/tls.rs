//! libpq's TLS settings, and the certificates that the commands in PostgreSQL's manual make.

use std::{fs, process::Command};

use crate::support::{Site, complaint, stdout};

/// From the section "Creating Certificates", and then certificates that no client may accept.
const MAKE_CERTIFICATES: &str = r#"
set -e
printf '[v3_ca]\nbasicConstraints=critical,CA:true\n[last_ca]\nbasicConstraints=critical,CA:true,pathlen:0
[other_name]\nsubjectAltName=DNS:other.example\n[client]\nextendedKeyUsage=clientAuth
[constrained]\nbasicConstraints=critical,CA:true\nnameConstraints=permitted;DNS:example.com\n' > ext.cnf
request() { openssl req -new -nodes -text -out $1.csr -keyout $1.key -subj "/CN=$2"; }
root() { request $1 $2; openssl x509 -req -in $1.csr -text -days 3650 -extfile ext.cnf -extensions $3 -signkey $1.key -out $1.crt; }
issue() {
  request $1 $2
  openssl x509 -req -in $1.csr -text -days ${5:-365} -CA $3.crt -CAkey $3.key -CAcreateserial -out $1.crt ${4:+-extfile ext.cnf -extensions $4}
  [ $3 = root ] || cat $3.crt >> $1.crt
}
openssl req -new -x509 -days 365 -nodes -text -out self.crt -keyout self.key -subj /CN=localhost
root root root.example v3_ca
issue direct localhost root
issue intermediate intermediate.example root last_ca
issue chained localhost intermediate

root impostor root.example v3_ca
issue expired localhost root "" -1
issue renamed localhost root other_name
issue client localhost root client
issue plain plain.example root
issue below-plain localhost plain
issue too-deep deep.example intermediate v3_ca
issue below-too-deep localhost too-deep
issue constrained constrained.example root constrained
issue below-constrained localhost constrained
"#;

fn create_site() -> Site {
    let site = Site::new();
    fs::create_dir(site.dir("keys")).unwrap();
    stdout(Command::new("sh").args(["-c", MAKE_CERTIFICATES]).current_dir(site.dir("keys")));
    site
}

/// Restarts the server with the certificate `name`, and without plaintext connections.
fn install_certificate(site: &mut Site, name: &str, protocol: &str) {
    let put_file =
        |name: &str, bytes: &[u8]| site.server.put_file(&format!("data/{name}"), bytes).unwrap();
    for extension in ["key", "crt"] {
        let bytes = fs::read(site.dir("keys").join(format!("{name}.{extension}"))).unwrap();
        put_file(&format!("server.{extension}"), &bytes);
    }
    put_file("pg_hba.conf", b"hostssl all all 127.0.0.1/32 scram-sha-256");
    let settings = format!("ssl = on\nssl_max_protocol_version = '{protocol}'\n");
    put_file("postgresql.auto.conf", settings.as_bytes());
    site.server.crash().and_then(|()| site.server.restart()).unwrap();
}

/// A query as `host`, in the directory of the certificates.
fn build_query(site: &Site, host: &str, options: &str) -> Command {
    let url = format!("{}&hostaddr=127.0.0.1&{options}", site.url().replace("127.0.0.1", host));
    let mut command = site.local("a", &["dispatches", "--store", &url]);
    command.current_dir(site.dir("keys")).env("HOME", site.dir("home"));
    command
}

#[track_caller]
fn assert_rejected(command: &mut Command) {
    let message = complaint(command);
    assert!(message.contains("invalid peer certificate"), "{message}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn asking_for_verification_never_gives_plaintext() {
    let site = create_site();
    let cases = [
        ("", Some(("PGSSLMODE", "require"))),
        ("sslrootcert=root.crt", Some(("PGSSLMODE", "verify-full"))),
        ("", Some(("PGSSLROOTCERT", "root.crt"))),
        ("", Some(("PGSSLROOTCERT", "system"))),
        ("sslrootcert=system", None),
        ("sslrootcert=root.crt", None),
        ("sslmode=prefer&sslrootcert=root.crt", None),
        ("sslmode=require", Some(("PGSSLMODE", "disable"))),
    ];
    for (options, variable) in cases {
        let mut query = build_query(&site, "localhost", options);
        let message = complaint(query.envs(variable).env("SSL_CERT_FILE", "root.crt"));
        assert!(message.contains("does not support TLS"), "{options} {variable:?}: {message}");
    }
    let weak =
        complaint(&mut build_query(&site, "localhost", "sslmode=require&sslrootcert=system"));
    assert!(weak.contains("verify-full"), "{weak}");
    assert!(
        complaint(build_query(&site, "localhost", "").env("PGSSLMODE", "verify"))
            .contains("PGSSLMODE")
    );
    stdout(build_query(&site, "localhost", "sslmode=disable").env("PGSSLMODE", "require"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_manuals_certificates_are_verified_as_libpq_does() {
    let mut site = create_site();
    for (name, root, protocol) in
        [("self", "self", "TLSv1.3"), ("direct", "root", "TLSv1.2"), ("chained", "root", "TLSv1.3")]
    {
        install_certificate(&mut site, name, protocol);
        let query = |host, mode, root| {
            build_query(&site, host, &format!("sslmode={mode}&sslrootcert={root}.crt"))
        };
        stdout(&mut build_query(&site, "localhost", ""));
        stdout(&mut query("localhost", "verify-full", root));
        assert_rejected(&mut query("other.example", "verify-full", root));
        for mode in ["require", "verify-ca"] {
            stdout(&mut query("other.example", mode, root));
            assert_rejected(&mut query("localhost", mode, "impostor"));
        }
    }
    let with_system_roots = |host, file| {
        let mut query = build_query(&site, host, "sslrootcert=system");
        query.env("SSL_CERT_FILE", file);
        query
    };
    stdout(&mut with_system_roots("localhost", "root.crt"));
    assert_rejected(&mut with_system_roots("other.example", "root.crt"));
    assert_rejected(&mut with_system_roots("localhost", "impostor.crt"));

    let default_file = site.dir("home").join(".postgresql/root.crt");
    fs::create_dir_all(default_file.parent().unwrap()).unwrap();
    fs::copy(site.dir("keys").join("impostor.crt"), &default_file).unwrap();
    assert_rejected(&mut build_query(&site, "localhost", "sslmode=require"));
    fs::copy(site.dir("keys").join("root.crt"), &default_file).unwrap();
    stdout(&mut build_query(&site, "localhost", "sslmode=verify-full"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_invalid_chain_is_rejected() {
    let mut site = create_site();
    for name in
        ["expired", "renamed", "client", "below-plain", "below-too-deep", "below-constrained"]
    {
        install_certificate(&mut site, name, "TLSv1.3");
        stdout(&mut build_query(&site, "localhost", "sslmode=require"));
        assert_rejected(&mut build_query(
            &site,
            "localhost",
            "sslmode=verify-full&sslrootcert=root.crt",
        ));
    }
}
