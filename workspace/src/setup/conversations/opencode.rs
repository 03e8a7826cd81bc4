//! OpenCode keeps its conversations in a database, beside its logins. This reads the project's into the
//! files that `opencode import` takes. The database in the private home is never opened here, since a
//! sandbox has written it.

use std::path::Path;
use std::time::{Duration, SystemTime};

use policy::Project;
use rusqlite::{Connection, OpenFlags, Row};
use serde_json::{Value, json};

use crate::agent_settings::SettingsError;
use crate::setup::copies::Original;

const SESSIONS: &str = "SELECT id, slug, project_id, directory, title, version, time_created, time_updated FROM session
    WHERE directory = ?1 AND parent_id IS NULL AND id = coalesce(?2, id) ORDER BY time_updated DESC LIMIT ?3";
const MESSAGES: &str =
    "SELECT id, data FROM message WHERE session_id = ?1 ORDER BY time_created, id";
const PARTS: &str = "SELECT id, data FROM part WHERE message_id = ?1 ORDER BY id";

pub fn list(
    on_host: &Path,
    from_home: &Path,
    project: &Project,
    id: Option<&str>,
    count: usize,
) -> Result<Vec<Original>, SettingsError> {
    let path = on_host.join("opencode.db");
    if !path.exists() {
        return Ok(Vec::new());
    }
    let database = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let export = |row: &Row<'_>| {
        let (text, time) = (|index| row.get::<_, String>(index), |index| row.get::<_, i64>(index));
        let (id, updated) = (text(0)?, time(7)?);
        let info = json!({
            "id": id, "slug": text(1)?, "projectID": text(2)?, "directory": text(3)?, "title": text(4)?,
            "version": text(5)?, "time": {"created": time(6)?, "updated": updated},
        });
        let text = json!({"info": info, "messages": messages(&database, &id)?}).to_string();
        Ok(Original {
            path: path.clone(),
            from_home: from_home.join("outside").join(id.replace('/', "_") + ".json"),
            stamp: (
                text.len() as u64,
                SystemTime::UNIX_EPOCH + Duration::from_millis(updated.unsigned_abs()),
            ),
            text: Some(text),
        })
    };
    let mut query = database.prepare(SESSIONS)?;
    let rows = query.query_map((project.directory.to_string_lossy(), id, count as i64), export)?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn messages(database: &Connection, session: &str) -> rusqlite::Result<Vec<Value>> {
    let children =
        |query: &str, parent: &str, more: &[(&str, &str)]| -> rusqlite::Result<Vec<Value>> {
            let object = |row: &Row<'_>| {
                let mut fields: serde_json::Map<_, _> =
                    serde_json::from_str(&row.get::<_, String>(1)?).unwrap_or_default();
                fields.insert("id".into(), row.get::<_, String>(0)?.into());
                fields.extend(more.iter().map(|&(name, value)| (name.into(), value.into())));
                Ok(fields.into())
            };
            database.prepare(query)?.query_map([parent], object)?.collect()
        };
    let with_parts = |info: Value| {
        let id = info["id"].as_str().unwrap_or_default();
        let parts = children(PARTS, id, &[("sessionID", session), ("messageID", id)])?;
        Ok(json!({"info": info, "parts": parts}))
    };
    children(MESSAGES, session, &[("sessionID", session)])?.into_iter().map(with_parts).collect()
}
