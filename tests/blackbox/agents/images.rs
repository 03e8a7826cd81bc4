//! Images that the user pastes or drags into an agent's terminal, with a real X server's clipboard.

use super::with_agents;
use crate::assert_has;
use crate::rig::{Rig, TERMINAL, with_rig};

/// Python that follows [`TERMINAL`]. `copy` puts bytes on the clipboard, `png` makes an image, and
/// `dropped` is what a terminal sends for a drop.
const DESKTOP: &str = r#"
import atexit, base64, struct, subprocess, time, zlib
quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
server = subprocess.Popen(["Xvfb", "-displayfd", "1", "-noreset", "-nolisten", "tcp"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
atexit.register(server.terminate)
display = os.environ["DISPLAY"] = ":" + server.stdout.readline().decode().strip()
send(f"stty rows 40 cols 120; export DISPLAY={display}; echo $((6*7))x\n".encode(), b"42x")
def copy(kind, data):
    xclip = ["xclip", "-selection", "clipboard", "-t", kind]
    subprocess.run(xclip, input=data, check=True, **quiet)
    while subprocess.run(xclip + ["-o"], capture_output=True).stdout != data:
        time.sleep(0.02)
def png(width):
    chunk = lambda body: struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    head = b"IHDR" + struct.pack(">IIBBBBB", width, 8, 8, 2, 0, 0, 0)
    rows = b"IDAT" + zlib.compress((b"\0" + b"\xff\0\0" * width) * 8)
    return b"\x89PNG\r\n\x1a\n" + chunk(head) + chunk(rows) + chunk(b"IEND")
def dropped(text):
    return b"\x1b[200~" + text.encode() + b"\x1b[201~"
os.makedirs("/mnt/home/Pictures", exist_ok=True)
SHOT = "/mnt/home/Pictures/my shot.png"
open(SHOT, "wb").write(png(9))
"#;
/// How `png(8)` and `png(9)` start in base64, up to their height.
const PASTED: &str = "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAI";
const DROPPED: &str = "iVBORw0KGgoAAAANSUhEUgAAAAkAAAAI";

/// It stands in for an agent. At each Enter it reports the input so far, with the width of an image
/// in place of its path. `!TEXT` makes it print the text, which is in hexadecimal, and `z` stops it.
const RECORDER: &str = r#"#!/usr/bin/python3
import os, re, signal, tty
tty.setraw(0)
os.write(1, b"\x1b[?2004hready")
width = lambda path: b"image %d" % open(path[0], "rb").read()[19]
line = b""
while (key := os.read(0, 1)) != b"\x04":
    if key != b"\r":
        line += key
        continue
    if line.startswith(b"!"):
        os.write(1, bytes.fromhex(line[1:].decode()))
    elif line == b"z":
        os.kill(0, signal.SIGTSTP)
    os.write(1, b"<" + re.sub(rb"/tmp/sandbox-image-\S+?\.png", width, line).hex().encode() + b">done")
    line = b""
"#;

/// Runs Python with the recorder at a terminal. `gets(keys)` returns what the recorder got for them.
fn with_recorder(rig: &Rig, variables: &str, code: &str) {
    rig.write("../links/codex", RECORDER);
    let start = format!(
        r#"
send(b"{variables} OPENAI_API_KEY=$TOKEN sandbox run -- codex\n", b"ready")
def gets(keys):
    return bytes.fromhex(send(keys + b"\r", b">done").rsplit(b"<")[-1].split(b">")[0].decode())
def check(keys, expected):
    assert expected in (got := gets(keys)), (keys, got)
def unchanged(keys):
    assert (got := gets(keys)) == keys, got
"#
    );
    let end = r#"send(b"\x04", b"outside> ")"#;
    rig.write("../session.py", format!("{TERMINAL}{DESKTOP}{start}{code}\n{end}"));
    rig.sh("chmod +x ~/links/codex; PATH=~/links:$PATH python3 ~/session.py").ok();
}

fn pastes(rig: &Rig) -> Vec<String> {
    let events = rig.lens("--kind file", &["op", "action", "from"]);
    events.iter().filter_map(|event| Some(event.strip_prefix("paste ")?.to_owned())).collect()
}

#[test]
fn ctrl_v_gives_one_image_and_never_the_clipboards_text() {
    with_rig(|rig| {
        let code = r#"
unchanged(b"\x16")
copy("UTF8_STRING", b"my password")
unchanged(b"\x16")
copy("image/png", b"my password")
check(b"\x16", b"no image was pasted: it is not a PNG")
copy("image/png", png(8))
check(b"a\x16b", b"a" + dropped("image 8") + b"b")
copy("image/bmp", b"BM")
check(b"\x16", b"it is not a PNG")
copy("image/png", png(7))
check(b"\x1b[118;5u", dropped("image 7"))
unchanged(dropped("text with \x16 in it"))
"#;
        with_recorder(rig, "", code);
        assert_eq!(pastes(rig), ["Blocked", "Allowed clipboard", "Blocked", "Allowed clipboard"]);
    });
}

#[test]
fn a_dropped_image_arrives_in_each_terminals_spelling_and_no_other_file_does() {
    with_rig(|rig| {
        let code = r#"
for text in [SHOT, f"'{SHOT}' ", f'"{SHOT}"', SHOT.replace(" ", "\\ "), "file://" + SHOT.replace(" ", "%20") + "\n"]:
    check(dropped(text), dropped("image 9"))
for name in ["notes.txt", "notes.png"]:
    open("/mnt/home/" + name, "w").write("private")
open("own.png", "wb").write(png(5))
os.symlink(SHOT, "link.png")
for text in ["/mnt/home/notes.txt", "/mnt/home/project/own.png", "/missing.png", f"see '{SHOT}'", "x" * 20000]:
    unchanged(dropped(text))
check(dropped("/mnt/home/notes.png"), b"it is not a PNG")
check(dropped("/mnt/home/project/link.png"), b"a link that a sandbox could have made")
check(dropped(f"'{SHOT}' '{SHOT}'"), b"one image at a time")
"#;
        with_recorder(rig, "", code);
        let expected = [&["Allowed ~/Pictures/my shot.png"; 5][..], &["Blocked"; 3]].concat();
        assert_eq!(pastes(rig), expected);
    });
}

#[test]
fn a_drop_arrives_after_another_in_pieces_or_through_a_link() {
    with_rig(|rig| {
        let code = r#"
check(dropped(SHOT) * 2, dropped("image 9") * 2)
os.write(terminal, dropped(SHOT)[:12])
time.sleep(0.12)
check(dropped(SHOT)[12:], dropped("image 9"))
open("own.png", "wb").write(png(5))
os.symlink("project", "/mnt/home/short")
check(dropped("/mnt/home/short/own.png"), dropped("/mnt/home/project/own.png"))
"#;
        with_recorder(rig, "", code);
    });
}

#[test]
fn ctrl_v_is_passed_on_if_the_clipboards_owner_is_frozen() {
    with_rig(|rig| {
        let code = r#"
owner = subprocess.Popen(["xclip", "-quiet", "-selection", "clipboard"], stdin=subprocess.PIPE, **quiet)
atexit.register(owner.kill)
owner.stdin.write(b"text")
owner.stdin.close()
while subprocess.run(["xclip", "-selection", "clipboard", "-o"], capture_output=True).stdout != b"text":
    time.sleep(0.02)
import signal
owner.send_signal(signal.SIGSTOP)
unchanged(b"\x16")
"#;
        with_recorder(rig, "", code);
    });
}

#[test]
fn neither_a_terminals_reply_nor_a_path_that_the_command_copied_releases_an_image() {
    with_rig(|rig| {
        let code = r#"
copy("image/png", png(8))
check(dropped(SHOT), b"image 9")
gets(b"!" + (b"\x16" + dropped(SHOT)).hex().encode())
gets(b"!" + (b"\x1b]52;c;" + base64.b64encode(SHOT.encode()) + b"\x07").hex().encode())
check(dropped(SHOT), b"the command may have put that path on your clipboard")
unchanged(b"\x1b]l\x16\x1b\\")
unchanged(b"\x1bP0$r\x1b\\" + dropped(SHOT))
"#;
        with_recorder(rig, "", code);
        assert_eq!(pastes(rig), ["Allowed ~/Pictures/my shot.png", "Blocked"]);
    });
}

#[test]
fn ctrl_v_gives_the_image_on_a_wayland_clipboard() {
    with_rig(|rig| {
        let code = r#"
os.mkdir("/tmp/desktop", 0o700)
os.environ.update(XDG_RUNTIME_DIR="/tmp/desktop", WLR_BACKENDS="headless", WLR_RENDERER="pixman")
del os.environ["DISPLAY"]
open("/tmp/desktop/config", "w").write("xwayland disable")
sway = subprocess.Popen(["sway", "-c", "/tmp/desktop/config"], **quiet)
atexit.register(sway.terminate)
os.environ["WAYLAND_DISPLAY"] = "wayland-1"
while subprocess.run(["wl-paste", "-t", "image/png"], capture_output=True).stdout != png(6):
    assert sway.poll() is None
    subprocess.run(["wl-copy", "-t", "image/png"], input=png(6), **quiet)
check(b"\x16", dropped("image 6"))
"#;
        with_recorder(rig, "XDG_RUNTIME_DIR=/tmp/desktop WAYLAND_DISPLAY=wayland-1", code);
    });
}

#[test]
fn only_an_agent_with_a_prompt_gets_a_terminal_of_its_own() {
    with_rig(|rig| {
        rig.write("../links/codex", "#!/bin/sh\nstat -Lc %t:%T /dev/stdin > terminal");
        let code = r#"
for command, is_relayed in [("codex", True), ("codex exec hello", False), ("codex --profile review", True),
        ("codex --profile work review", False), ("sh ~/links/codex", False)]:
    send(f"sandbox run --quiet -- {command}; stat -Lc %t:%T /dev/stdin | cmp -s - terminal; echo is$?x\n".encode(), b"is%dx" % is_relayed)
"#;
        rig.write("../session.py", format!("{TERMINAL}{code}"));
        rig.sh(
            "chmod +x ~/links/codex; OPENAI_API_KEY=$TOKEN PATH=~/links:$PATH python3 ~/session.py",
        )
        .ok();
    });
}

#[test]
fn without_a_program_for_the_clipboard_the_first_ctrl_v_names_one() {
    with_rig(|rig| {
        rig.sh("mkdir ~/links; ln -s /mnt/bin/sandbox ~/links").ok();
        let code = r#"
check(b"\x16", b"install xclip outside the sandbox, or drag the image's file here")
unchanged(b"\x16")
"#;
        with_recorder(rig, "PATH=~/links", code);
    });
}

#[test]
fn an_agent_that_takes_images_can_be_suspended_and_continued() {
    with_rig(|rig| {
        let code = r#"
send(b"z\r", b"Stopped")
send(b"fg\n", b">done")
check(dropped(SHOT), b"image 9")
"#;
        with_recorder(rig, "", code);
        assert_has!(pastes(rig).concat(), "Allowed");
    });
}

/// Answers the `dialogues`, pastes one image and drops another, and returns all that the model got.
/// The agent shows the texts of `attached` when it has taken the first and the second.
/// `confirmations` are the dialogues that follow the prompt.
fn converse(
    rig: &Rig,
    start: &str,
    dialogues: &str,
    attached: &str,
    confirmations: &str,
) -> String {
    let script = format!(
        r#"{TERMINAL}{DESKTOP}
copy("image/png", png(8))
keys = b"{start}\n"
first, second = {attached}
for shown, answer in [{dialogues}, (first, dropped(f"'{{SHOT}}' ")), (second, b"\r"), {confirmations}]:
    send(keys, shown)
    # An agent ignores keys that come too soon, and gives no sign of when.
    end = time.time() + 2
    while time.time() < end:
        if select.select([terminal], [], [], 0.1)[0]:
            os.read(terminal, 9999)
    keys = answer
send(keys, b"written.")"#
    );
    rig.write("../session.py", script);
    rig.sh("git init; PATH=~/links:$PATH TERM=xterm-256color python3 ~/session.py").ok();
    rig.https.received().concat()
}

fn images_in(told: &str) -> [bool; 2] {
    [PASTED, DROPPED].map(|image| told.contains(image))
}

fn sends_images(start: &str, dialogues: &str, attached: &str) {
    with_agents(|rig| {
        assert_eq!(images_in(&converse(rig, start, dialogues, attached, "")), [true; 2])
    });
}

#[test]
fn claude_code_sends_a_pasted_and_a_dropped_image() {
    sends_images(
        "ANTHROPIC_API_KEY=$TOKEN sandbox run -- claude --tools ''",
        r#"(b"Trust", b"\x1b[B"), (b"Yes", b"\r"), (b"Code", b"\x16")"#,
        r##"b"#1", b"#2""##,
    );
}

#[test]
fn codex_sends_a_pasted_and_a_dropped_image() {
    sends_images(
        "OPENAI_API_KEY=$TOKEN sandbox run -- codex",
        r#"(b"Trust", b"\r"), (b"Codex", b"\x16")"#,
        r##"b"#1", b"#2""##,
    );
}

/// The version under test leaves every attached image out of its request, in a sandbox or not.
#[test]
fn gemini_cli_attaches_a_pasted_and_a_dropped_image_as_it_does_outside() {
    with_agents(|rig| {
        let inside = converse(
            rig,
            "GEMINI_API_KEY=$TOKEN sandbox run -- gemini --skip-trust --yolo -m my-model",
            r#"(b"Type your message", b"\x16")"#,
            r#"b".png", b".png""#,
            r#"(b"allow this read", b"\r")"#,
        );
        assert_has!(inside, ".png @/tmp/sandbox-image-");

        let model = rig.origin("127.0.0.1:8099", None);
        let settings = r#"{"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false}}"#;
        rig.write("../.gemini/settings.json", settings);
        rig.sh(
            "cp ~/Pictures/*.png shot.png; GEMINI_API_KEY=$TOKEN GOOGLE_GEMINI_BASE_URL=http://127.0.0.1:8099 \
                PATH=~/links:$PATH timeout 25 gemini --skip-trust --yolo -m my-model -p @shot.png",
        )
        .ok();
        let outside = model.received().concat();
        assert_has!(outside, "Content from referenced files");
        assert_eq!(images_in(&inside), [outside.contains(DROPPED); 2]);
    });
}

#[test]
fn opencode_sends_a_pasted_and_a_dropped_image() {
    sends_images(
        "ANTHROPIC_API_KEY=$TOKEN sandbox run -- opencode -m anthropic/claude-opus-4-6",
        r#"(b"Ask anything", b"\x16")"#,
        r#"b"Image 1", b"Image 2""#,
    );
}
