//! Real PostgreSQL, MySQL, MariaDB and Redis, with their own clients and with a driver each.

use super::with_servers;
use crate::assert_has;
use crate::rig::{ADDRESS, Output, Rig, with_rig};

const PASSWORD: &str = "Xq7/made@up:9Lp2w";
const IN_URL: &str = "Xq7%2Fmade%40up%3A9Lp2w";
const PLACEHOLDER: &str = "sandbox-password-DATABASE_URL";
/// Python that has the parts of the URL in `url` and `login`.
const PARTS: &str = "import os, urllib.parse as p; url = p.urlsplit(os.environ['DATABASE_URL']); login = dict(host=url.hostname, port=url.port, user=url.username, password=p.unquote(url.password))";

/// Each server has a certificate for `db.example.com`, and listens on [`ADDRESS`] and on the loopback.
fn prepare(rig: &Rig) {
    rig.write("../tls.pem", rig.authority.issue("db.example.com"));
    rig.sh("chmod 600 ~/tls.pem").ok();
}

fn run(rig: &Rig, url: &str, script: &str) -> Output {
    let start = format!(
        "DATABASE_URL='{url}' PATH=$PATH:~/conda/bin sandbox run --read ~/conda --secret DATABASE_URL"
    );
    rig.sh_with(&format!("{start} -- sh -c \"$INNER\""), script)
}

fn python(code: &str) -> String {
    format!("python3 - <<'END'\n{PARTS}\n{code}\nEND")
}

#[track_caller]
fn assert_fails(output: &Output, to_client: &str, in_summary: &str) {
    assert_has!(format!("{}{}", output.stdout, output.stderr), to_client);
    let mut summary = output.stderr.lines().filter(|line| line.starts_with("sandbox: "));
    assert!(summary.any(|line| line.contains(in_summary)), "no {in_summary:?} in {output:#?}");
}

fn with_postgres(test: impl FnOnce(&Rig)) {
    with_servers(|rig| {
        prepare(rig);
        let methods = "local all all trust\nhost all old all md5\nhostssl all plain all password\nhost all ticket all gss\nhost all open all trust\nhost all all all scram-sha-256";
        rig.sh(&format!(
            r#"export PATH=~/conda/bin:$PATH; initdb -N -U admin ~/data >/dev/null && echo '{methods}' >~/data/pg_hba.conf
            pg_ctl -sw -D ~/data -l ~/log start -o "-h {ADDRESS},127.0.0.1 -k $HOME -c ssl=on -c ssl_cert_file=$HOME/tls.pem -c ssl_key_file=$HOME/tls.pem" || {{ cat ~/log; exit 1; }}
            psql -qh ~ -U admin postgres -c "create user shop superuser password '{PASSWORD}'; create user plain password '{PASSWORD}'; create user open;
                create table notes as select '{PASSWORD}' as note; set password_encryption = md5; create user old password '{PASSWORD}'""#
        ))
        .ok();
        test(rig);
    });
}

#[test]
#[ignore = "it needs the servers, so scripts/test-conda runs it"]
fn postgres_takes_psql_and_a_driver_with_each_login_method_and_tls_as_the_url_asks() {
    with_postgres(|rig| {
        let query = r#"~/conda/bin/psql -At "$DATABASE_URL" -c 'select user, ssl from pg_stat_ssl where pid = pg_backend_pid()'"#;
        for (user, rest, expected) in [
            ("shop", "localhost/postgres?sslmode=disable", "shop|f"),
            ("shop", "127.0.0.1:5432/postgres", "shop|t"),
            ("shop", "db.example.com/postgres?sslmode=require&channel_binding=require", "shop|t"),
            ("shop", "db.example.com/postgres?sslmode=verify-full", "shop|t"),
            (
                "shop",
                "db.example.com/postgres?sslmode=verify-full&sslrootcert=/mnt/ca.pem",
                "shop|t",
            ),
            ("shop", "db.example.com/postgres?sslmode=require&sslnegotiation=direct", "shop|t"),
            ("old", "db.example.com/postgres", "old|t"),
            ("plain", "db.example.com/postgres", "plain|t"),
        ] {
            assert_eq!(
                run(rig, &format!("postgres://{user}:{IN_URL}@{rest}"), query).ok(),
                expected,
                "{rest}"
            );
        }
        assert_eq!(run(rig, "postgresql://open@localhost/postgres", query).ok(), "open|t");

        let url = format!("postgres://shop:{IN_URL}@db.example.com/postgres");
        let driver = python(
            "import psycopg2; c = psycopg2.connect(url.geturl()).cursor(); c.execute('table notes'); print(url.password, c.fetchone()[0])",
        );
        let output = run(rig, &url, &driver);
        assert_eq!(output.ok(), format!("{PLACEHOLDER} {PASSWORD}"));
        assert_has!(output.stderr, "DATABASE_URL is for postgres at db.example.com:5432");
        assert_eq!(rig.calls(), ["Allowed postgres db.example.com:5432"]);
        assert_eq!(rig.events("network")[0]["secrets"][0], "DATABASE_URL");

        let copy = r#"seq 300000 >/tmp/rows; psql -qAt "$DATABASE_URL" -c 'create temp table t (n int)' -c '\copy t from /tmp/rows' -c 'table t' | cmp - /tmp/rows"#;
        run(rig, &url, copy).ok();
        let cancel = r#"psql "$DATABASE_URL" -c 'select pg_sleep(100)' & waiting="select 1 from pg_stat_activity where wait_event = 'PgSleep'"
            eventually 'psql "$DATABASE_URL" -Atc "$waiting" | grep -q 1'; kill -INT $!; wait"#;
        assert_has!(run(rig, &url, cancel).stderr, "canceling statement due to user request");
    });
}

#[test]
#[ignore = "it needs the servers, so scripts/test-conda runs it"]
fn a_postgres_login_that_cannot_work_fails_in_its_protocol_with_the_remedy() {
    with_postgres(|rig| {
        let (psql, url) = (
            r#"~/conda/bin/psql -w "$DATABASE_URL" -c ''"#,
            format!("postgres://shop:{IN_URL}@db.example.com/postgres"),
        );
        assert_fails(
            &run(rig, &url.replace(IN_URL, "wrong-password"), psql),
            "FATAL:  password authentication failed",
            "correct the user and password",
        );
        assert_fails(
            &run(rig, &url.replace("shop", "ticket"), psql),
            "FATAL:  sandbox: the server asks for the login method GSSAPI",
            "with scram-sha-256",
        );
        assert_fails(
            &run(rig, &format!("{}?sslmode=verify-full", url.replace("db.", "other.")), psql),
            "FATAL:  sandbox: TLS failed",
            "name that file in the URL",
        );
        assert_fails(
            &run(rig, &url.replace("com/", "com:5999/"), psql),
            "FATAL:  sandbox: ",
            "a call to it failed",
        );
        // The server would let `open` in with no password.
        assert_fails(
            &run(rig, &url, "psql -wh db.example.com -U open postgres"),
            "FATAL:  sandbox: blocked",
            "no secret has a URL for the user",
        );
        assert_fails(
            &run(rig, &url, "PGPASSWORD=guess psql -h db.example.com -U shop postgres"),
            "FATAL:  sandbox: blocked",
            "is not the placeholder",
        );
        run(rig, "postgres://shop:a/b@db.example.com/postgres", "true").refused("write / as %2F");
    });
}

#[test]
#[ignore = "it needs the servers, so scripts/test-conda runs it"]
fn a_url_in_a_masked_dotenv_file_or_in_the_store_works_and_a_revocation_ends_its_connections() {
    with_postgres(|rig| {
        let (url, flags) = (
            format!("postgresql://shop:{IN_URL}@localhost:5432/postgres"),
            "--read ~/conda --secret DATABASE_URL",
        );
        let psql = r#"~/conda/bin/psql -At "$DATABASE_URL""#;
        rig.write(".env", format!("DEBUG=1\nDATABASE_URL=\"{url}\"\n"));
        let output = rig
            .run(flags, &format!("cat .env; unset DATABASE_URL; . ./.env; {psql} -c 'select 1'"));
        assert_eq!(
            output.ok(),
            format!("DEBUG=1\nDATABASE_URL=\"{}\"\n1", url.replace(IN_URL, PLACEHOLDER))
        );
        rig.write(
            ".env",
            format!("DB_USER=shop\nDB_PASSWORD={IN_URL}\nDATABASE_URL=\"postgresql://${{DB_USER}}:${{DB_PASSWORD}}@localhost:${{DB_PORT:-5432}}/postgres\"\n"),
        );
        let twice =
            format!("{psql} -c 'select 1'; . ./.env; {psql} -c 'select 2'; ! grep Xq7 .env");
        assert_eq!(rig.run(flags, &twice).ok(), "1\n2");
        assert_has!(rig.run("", "cat .env; false").stderr, "run again with: --secret DATABASE_URL");
        rig.write(".env", format!("DATABASE_URL={url}"));
        rig.policy("secrets.DATABASE_URL.from.dotenv = '.env'");
        assert_eq!(rig.run("--read ~/conda", &format!("{psql} -c 'select 1'")).ok(), "1");

        rig.sh("sandbox secret import .env DATABASE_URL; rm .env").ok();
        rig.policy("[secrets.DATABASE_URL]");
        let session = format!(
            "{{ echo 'select 1;'; eventually '[ -s /tmp/rows ]'; hosts_turn; echo 'select 2;'; }} | {psql} >/tmp/rows; {psql} -c ''; cat /tmp/rows"
        );
        let output =
            rig.run_with_host("--read ~/conda", "sandbox secret revoke DATABASE_URL >&2", &session);
        assert_eq!(output.ok(), "1");
        assert_has!(output.stderr, "FATAL:  sandbox: blocked (DATABASE_URL was revoked");
        assert_eq!(
            rig.sh(&format!(
                "grep -rlF -e '{PASSWORD}' -e '{IN_URL}' ~/.local/state/sandbox/runs; echo $?"
            ))
            .ok(),
            "1"
        );
    });
}

#[test]
fn a_url_that_the_command_writes_opens_no_host_then_or_later() {
    with_rig(|rig| {
        rig.write(".env", format!("DATABASE_URL=postgres://shop:{IN_URL}@db.example.com/shop"));
        let script = "echo DATABASE_URL=postgres://a:password@theirs.example.com:80/a >.env.local; hosts_turn; status http://theirs.example.com";
        let output =
            rig.run_with_host("--secret DATABASE_URL", "sandbox allow api.example.com >&2", script);
        assert_eq!((&*output.ok(), rig.http.connections()), ("403", 0));
        rig.run("--secret DATABASE_URL", "true").refused("a sandboxed command has written it");

        // With no password, the file has no key.
        rig.sh("rm .env .env.local").ok();
        rig.run("", r"printf 'A=redis\nDB=$A://localhost:7001' >.env").ok();
        rig.run("--secret DB", "true").refused("a sandboxed command has written it");
        rig.sh("rm .env").ok();
        rig.run(
            "",
            "echo DB=redis://localhost:7001 | tee .env url.conf; echo redis://localhost:7001 >url",
        )
        .ok();
        rig.run("--secret DB", "true").refused("a sandboxed command has written it");
        rig.sh("git init -q; echo >>.env; git add -f .env").ok();
        rig.run("--secret DB", "true").refused("run again with --allow localhost:7001");
        rig.run("--secret DB --allow localhost:7001", "true").ok();
        for source in ["file = 'url'", "dotenv = 'url.conf'"] {
            rig.policy(&format!("secrets.DB.from.{source}"));
            rig.run("", "true").refused("the URL alone does not allow its host");
        }
    });
}

#[test]
fn the_ca_file_of_a_url_is_read_only_and_a_failure_without_the_flag_names_it() {
    with_rig(|rig| {
        rig.write("ca.pem", rig.authority.issue("db.example.com"));
        let url = format!("postgres://shop:{IN_URL}@db.example.com/shop?sslrootcert=ca.pem");
        rig.write(".env", format!("DATABASE_URL={url}"));
        for flags in ["--secret DATABASE_URL", "--secret DATABASE_URL@db.example.com:5432"] {
            assert_has!(rig.run(flags, "echo >ca.pem").stderr, "Read-only");
        }
        let with_variable = |file| {
            let start = "U=postgres://db.example.com?sslmode=require sandbox run --secret U";
            rig.sh(&format!("PGSSLROOTCERT={file} {start} -- sh -c 'echo >>ca.pem'"))
        };
        assert_has!(with_variable("ca.pem").stderr, "Read-only");
        with_variable("missing.pem").ok();
        assert_has!(rig.run("", "cat .env; false").stderr, "run again with: --secret DATABASE_URL");
        assert!(!rig.run("", "cat .env").stderr.contains("--secret"));
        rig.sh("iconv -t utf-16 .env >wide; mv wide .env").ok();
        rig.run("--secret DATABASE_URL", "true").refused("UTF-16");
    });
}

/// `client` is the command-line client, and `server` starts a server that runs `~/init.sql`.
fn mysql_works(client: &str, server: &str, method: &str) {
    with_servers(|rig| {
        prepare(rig);
        let setup = format!(
            "create user shop identified {method} '{PASSWORD}';\ngrant all on *.* to shop;\ncreate database shop;\ncreate table shop.notes as select '{PASSWORD}' as note;\ncreate database ready;\n"
        );
        rig.write("../init.sql", setup);
        rig.sh(&format!(
            "mkdir ~/data; {server} --datadir=$HOME/data --socket=$HOME/socket --bind-address=0.0.0.0 --skip-name-resolve --init-file=$HOME/init.sql \
                 --ssl-cert=$HOME/tls.pem --ssl-key=$HOME/tls.pem --max-allowed-packet=64M >~/log 2>&1 &
             eventually '[ -e ~/data/ready ] && grep -q \"ready for connections.*\" ~/log || ! kill -0 $! '; cat ~/log"
        ))
        .ok();
        let url = format!("mysql://shop:{IN_URL}@db.example.com:3306/shop");
        let cli = |options: &str| {
            format!("{client} -NB -h db.example.com -u shop -p{PLACEHOLDER} {options}")
        };
        let (notes, uses_tls) = (
            cli("shop -e 'select * from notes'"),
            cli("-e \"show status like 'Ssl_version'\" | grep -c TLS; true"),
        );

        // The first login without TLS needs the server's RSA key, and later ones are cached.
        let driver = python(
            "import pymysql; c = pymysql.connect(**login, database='shop', max_allowed_packet=1 << 26).cursor(); c.execute('select note, length(%s) from notes', 'x' * 20_000_000); print(*c.fetchone())",
        );
        for url in [
            url.replace("db.example.com", "localhost"),
            format!("{url}?ssl-mode=DISABLED"),
            url.clone(),
        ] {
            assert_eq!(run(rig, &url, &driver).ok(), format!("{PASSWORD} 20000000"), "{url}");
        }
        assert_eq!(
            run(rig, &format!("{url}?ssl-mode=VERIFY_IDENTITY"), &format!("{notes}; {uses_tls}"))
                .ok(),
            format!("{PASSWORD}\n1")
        );
        assert_eq!(rig.calls(), ["Allowed mysql db.example.com:3306"; 2]);

        assert_fails(
            &run(rig, &url.replace(IN_URL, "wrong-password"), &notes),
            "ERROR 1045 (28000): Access denied",
            "correct the user and password",
        );
        assert_fails(
            &run(rig, &url, &cli("-pguess")),
            "ERROR 1045 (28000): sandbox: blocked",
            "is not the placeholder",
        );
        assert_fails(
            &run(rig, &url, &cli("-u root")),
            "ERROR 1045 (28000): sandbox: blocked",
            "no secret has a URL for the user",
        );
    });
}

#[test]
#[ignore = "it needs the servers, so scripts/test-conda runs it"]
fn mysql_takes_its_client_and_a_driver_with_caching_sha2_password() {
    let mysqld =
        "~/conda/bin/mysqld --no-defaults --basedir=$HOME/conda --innodb-redo-log-capacity=8M";
    mysql_works(
        "~/conda/bin/mysql --no-defaults",
        &format!("{mysqld} --initialize-insecure --datadir=$HOME/data; {mysqld} --mysqlx=off"),
        "with caching_sha2_password by",
    );
}

#[test]
#[ignore = "it needs the servers, so scripts/test-conda runs it"]
fn mariadb_takes_its_client_and_a_driver() {
    let install = "mariadb-install-db --no-defaults --datadir=$HOME/data --innodb-log-file-size=8M >/dev/null";
    mysql_works(
        "mariadb --no-defaults",
        &format!("{install}; mariadbd --no-defaults --innodb-log-file-size=8M"),
        "by",
    );
}

#[test]
#[ignore = "it needs the servers, so scripts/test-conda runs it"]
fn redis_takes_its_client_and_a_driver_and_never_shows_its_password() {
    with_servers(|rig| {
        prepare(rig);
        rig.sh(&format!(
            "cd; ~/conda/bin/redis-server --save '' --requirepass '{PASSWORD}' --user shop on '>{PASSWORD}' '~*' +@all \
                 --tls-port 6380 --tls-cert-file tls.pem --tls-key-file tls.pem --tls-auth-clients no >log 2>&1 &
             eventually \"conda/bin/redis-cli -a '{PASSWORD}' set note '{PASSWORD}' | grep -q OK\""
        ))
        .ok();
        let cli = r#"redis-cli --no-auth-warning -u "$DATABASE_URL""#;
        let url = format!("redis://default:{IN_URL}@localhost");
        assert_eq!(
            run(rig, &url, &format!("{cli} get note; {cli} -3 acl whoami")).ok(),
            format!("{PASSWORD}\ndefault")
        );
        assert_eq!(rig.calls(), ["Allowed redis localhost:6379"; 2]);
        let secure = format!("rediss://shop:{IN_URL}@db.example.com:6380/0");
        assert_eq!(
            run(rig, &secure, &format!("{cli} --cacert $SSL_CERT_FILE acl whoami")).ok(),
            "shop"
        );
        let driver = python(
            "import redis; r = redis.from_url(url.geturl()); r.set('big', 'x' * 5_000_000); print(r.get('note').decode(), len(r.get('big')))",
        );
        for url in [&format!("redis://:{IN_URL}@db.example.com"), &secure] {
            assert_eq!(run(rig, url, &driver).ok(), format!("{PASSWORD} 5000000"));
        }
        let hello = format!(
            "printf 'HELLO 3 AUTH default {PLACEHOLDER}\\nacl whoami\\n' | redis-cli | tail -1"
        );
        assert_eq!(run(rig, &url, &hello).ok(), "default");

        let asks = "config get requirepass\nCONFIG GET '*'\nconfig get maxmemory 'req?irepass'\nacl list\nmulti\nconfig get masterauth\nexec\neval \"return redis.call('config', 'get', 'requirepass')\" 0\nconfig get maxmemory";
        rig.write("asks", asks);
        let output = run(
            rig,
            &url,
            &format!("{cli} <asks; {cli} config set slowlog-log-slower-than 0; {cli} slowlog get"),
        );
        assert!(
            !output.ok().contains(PASSWORD) && output.stdout.contains("maxmemory\n0"),
            "{output:?}"
        );
        assert_fails(&output, "sandbox: blocked (CONFIG GET", "could reveal the password");
        assert_fails(
            &run(rig, &url.replace(IN_URL, "wrong-password"), &format!("{cli} ping")),
            "WRONGPASS",
            "correct the user and password",
        );
        assert_has!(run(rig, &url, "redis-cli get note").stdout, "NOAUTH");
    });
}
