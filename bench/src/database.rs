//! Measures bulk transfers with real databases, through the proxy's login and directly.

use anyhow::Result;

use crate::measure::{Bench, Relation, compare, printed_number, run_to_end};
use crate::namespace::SANDBOX;

const ROUNDS: usize = 7;
const SERVERS: &str = "/mnt/servers/conda";
const PASSWORD: &str = "made-up-Xq79Lp2w";
/// Each transfer has this many rows, of 1,000 bytes each.
const ROWS: usize = 300_000;

/// Starts the servers and fills a table in each.
const START: &str = r#"
    cd; python3 -c "print(('x' * 999 + '\n') * $ROWS, end='')" >project/rows
    sed 's/.*/*3\r\n$3\r\nset\r\n$1\r\nk\r\n$999\r\n&\r/' project/rows >project/commands
    openssl req -x509 -newkey rsa:2048 -noenc -keyout tls.key -out tls.pem -subj /CN=localhost 2>/dev/null
    echo $PASSWORD >password; initdb -N -U shop -A scram-sha-256 --pwfile password pg
    pg_ctl -w -D pg -l pg.log start -o "-k $HOME -c ssl=on -c ssl_cert_file=$HOME/tls.pem -c ssl_key_file=$HOME/tls.key -c shared_buffers=1GB -c fsync=off"
    PGPASSWORD=$PASSWORD psql -h localhost -U shop postgres -c 'create unlogged table t (v text)' -c '\copy t from project/rows' -c 'vacuum freeze'

    mysqld="mysqld --no-defaults --basedir=$SERVERS --datadir=$HOME/my --socket=$HOME/my.sock --skip-log-bin --innodb-buffer-pool-size=1G --local-infile"
    $mysqld --initialize-insecure 2>my.log; $mysqld --mysqlx=off 2>>my.log &
    mysqladmin --no-defaults -S my.sock -u root --wait=20 ping 2>/dev/null
    mysql --no-defaults --local-infile -S my.sock -u root -e "create user shop identified by '$PASSWORD'; grant all on *.* to shop;
        create database shop; use shop; create table t (v varchar(1000)); load data local infile 'project/rows' into table t"

    redis-server --save '' --requirepass $PASSWORD --daemonize yes
    until redis-cli -a $PASSWORD eval "for i = 1, $ROWS do redis.call('rpush', 't', string.rep('x', 999)) end" 0 2>/dev/null; do sleep 0.1; done
"#;

pub fn run(bench: &Bench) -> Result<()> {
    let shell = |start: &str, script: &str| {
        let mut words = start.split_whitespace();
        let mut command = bench.command(words.next().unwrap_or_default(), "");
        command
            .args(words)
            .args(["-ec", script])
            .env("PATH", format!("{SERVERS}/bin:/usr/bin:/bin"));
        command
    };
    run_to_end(shell("sh", START).envs([
        ("ROWS", &*ROWS.to_string()),
        ("SERVERS", SERVERS),
        ("PASSWORD", PASSWORD),
    ]))?;

    let postgres = |mode| format!("postgres://shop:{PASSWORD}@localhost/postgres?sslmode={mode}");
    let mysql = |mode| format!("mysql://shop:{PASSWORD}@localhost/shop?ssl-mode={mode}");
    let redis = format!("redis://default:{PASSWORD}@localhost");
    let (copy_out, copy_in) = (
        r#"psql "$URL" -c 'copy t to stdout'"#,
        r#"psql "$URL" -c 'create temp table u (v text)' -c '\copy u from rows'"#,
    );
    let select = r#"password=${URL#*shop:}; MYSQL_PWD=${password%@*} mysql --no-defaults -h 127.0.0.1 -u shop --get-server-public-key "--${URL#*\?}" -qNBe 'table t' shop"#;
    for (title, url, client) in [
        ("PostgreSQL, COPY out", postgres("disable"), copy_out),
        ("PostgreSQL, COPY in", postgres("disable"), copy_in),
        ("PostgreSQL with TLS, COPY out", postgres("require"), copy_out),
        ("PostgreSQL with TLS, COPY in", postgres("require"), copy_in),
        ("MySQL, SELECT", mysql("DISABLED"), select),
        ("MySQL with TLS, SELECT", mysql("REQUIRED"), select),
        ("Redis, LRANGE", redis.clone(), r#"redis-cli --no-auth-warning -u "$URL" lrange t 0 -1"#),
        ("Redis, piped SET", redis, r#"redis-cli --no-auth-warning -u "$URL" --pipe <commands"#),
    ] {
        let timed = format!(
            "start=$(date +%s%N); {{ {client}; }} >/dev/null; echo $(({ROWS} * 1000000 / ($(date +%s%N) - start)))"
        );
        let sandboxed =
            format!("{SANDBOX} run -q --no-checkpoints --read {SERVERS} --secret URL -- sh");
        let contenders = [("direct", "sh"), ("sandbox", &sandboxed)].map(|(name, start)| {
            let mut command = shell(start, &timed);
            command.env("URL", &url);
            (name.into(), command)
        });
        compare(
            &format!("{title}, MB/s"),
            ROUNDS,
            Relation::Ratio,
            contenders.into(),
            printed_number,
        )?;
    }
    run_to_end(&mut shell(
        "sh",
        &format!(
            "cd; pg_ctl -D pg -m immediate stop; mysqladmin --no-defaults -S my.sock -u root shutdown; redis-cli --no-auth-warning -a {PASSWORD} shutdown"
        ),
    ))
}
