//! A hub on a local port, which answers as the real one does and fails on request.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use inboard_models::Hub;
use sha2::Digest;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What happens to one request for the contents of a large file.
#[derive(Clone, Copy)]
pub enum Mishap {
    CutAfter(usize),
    Status(u16),
    FlippedByte,
    IgnoredRange,
}

#[derive(Default)]
pub struct State {
    pub repos: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    /// The answer about any other repository; 404 if not set.
    pub other_repos: Option<u16>,
    pub claimed_size: Option<u64>,
    pub mishaps: VecDeque<Mishap>,
    /// Each request's line and headers, in lower case.
    pub requests: Vec<String>,
    /// Large files lie on another origin.
    storage: String,
}

pub struct MockHub {
    endpoint: String,
    state: Arc<Mutex<State>>,
    pub home: tempfile::TempDir,
}

impl MockHub {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let [endpoint, storage] = [(); 2].map(|()| {
            let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), state.clone());
            let address = format!("http://{}", listener.local_addr().unwrap());
            std::thread::spawn(move || {
                listener.incoming().flatten().for_each(|stream| serve(stream, &state))
            });
            address
        });
        state.lock().unwrap().storage = storage;
        Self { endpoint, state, home: tempfile::tempdir().unwrap() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn add(&self, repo: &str, name: &str, contents: &[u8]) {
        self.state().repos.entry(repo.into()).or_default().insert(name.into(), contents.to_vec());
    }

    pub fn add_folder(&self, repo: &str, folder: &Path) {
        for entry in std::fs::read_dir(folder).unwrap().flatten() {
            self.add(repo, entry.file_name().to_str().unwrap(), &std::fs::read(entry.path()).unwrap());
        }
    }

    pub fn hub(&self) -> Hub {
        self.hub_with(&[])
    }

    pub fn hub_with(&self, variables: &[(&str, &str)]) -> Hub {
        let usual = [("HOME", self.home.path().to_str().unwrap()), ("HF_ENDPOINT", &self.endpoint)];
        let variable = |name: &str| {
            variables.iter().chain(&usual).find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        };
        Hub::from_variables(variable, &self.home.path().join("inboard"))
    }

    /// The requests since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state().requests)
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) {
    let lines: Vec<_> =
        BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let request = lines.join("\n").to_lowercase();
    let start = request
        .split_once("range: bytes=")
        .map(|(_, range)| range.split('-').next().unwrap().parse().unwrap());
    let mut state = state.lock().unwrap();
    state.requests.push(request);
    // Status 0 stands for a network that drops the connection.
    let (status @ 1.., headers, body) = answer(lines[0].split(' ').nth(1).unwrap(), start, &mut state) else {
        return;
    };
    let length = if headers.contains("content-length") {
        String::new()
    } else {
        format!("content-length: {}\r\n", body.len())
    };
    let head = format!("HTTP/1.1 {status} Mock\r\nconnection: close\r\n{headers}{length}\r\n");
    let _ =
        stream.write_all(&[head.as_bytes(), if lines[0].starts_with("HEAD") { &[] } else { &body }].concat());
}

fn answer(path: &str, start: Option<usize>, state: &mut State) -> (u16, String, Vec<u8>) {
    let plain = |status| (status, String::new(), Vec::new());
    let parts: Vec<_> = path.trim_start_matches("/api/models").splitn(6, '/').collect();
    let repo = format!("{}/{}", parts[1], parts[2]);
    let Some(files) = state.repos.get(&repo) else { return plain(state.other_repos.unwrap_or(404)) };
    if parts[3..] == ["revision", "main"] {
        let siblings: Vec<_> = files.keys().map(|name| serde_json::json!({"rfilename": name})).collect();
        return (
            200,
            String::new(),
            serde_json::json!({"sha": COMMIT, "siblings": siblings}).to_string().into_bytes(),
        );
    }
    let Some(contents) = parts.get(5).and_then(|name| files.get(*name)) else { return plain(404) };
    let hex = |digest: &[u8]| digest.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    if !parts[5].ends_with(".gguf") && !parts[5].ends_with(".safetensors") {
        let id = sha1::Sha1::digest([format!("blob {}\0", contents.len()).as_bytes(), contents].concat());
        return (200, format!("etag: \"{}\"\r\n", hex(&id)), contents.clone());
    }
    if parts[3] == "resolve" {
        let (hash, size) =
            (hex(&sha2::Sha256::digest(contents)), state.claimed_size.unwrap_or(contents.len() as u64));
        let location = format!("{}/{repo}/storage/{COMMIT}/{}", state.storage, parts[5]);
        return (
            302,
            format!("location: {location}\r\nx-linked-etag: \"{hash}\"\r\nx-linked-size: {size}\r\n"),
            Vec::new(),
        );
    }
    let mishap = state.mishaps.pop_front();
    let start = start.filter(|_| !matches!(mishap, Some(Mishap::IgnoredRange)));
    let mut body = contents[start.unwrap_or(0)..].to_vec();
    let range = start
        .map(|start| format!("content-range: bytes {start}-{}/{}\r\n", contents.len() - 1, contents.len()));
    let headers = format!("content-length: {}\r\n{}", body.len(), range.unwrap_or_default());
    match mishap {
        Some(Mishap::Status(status)) => return plain(status),
        Some(Mishap::CutAfter(len)) => body.truncate(len),
        Some(Mishap::FlippedByte) => body[0] ^= 1,
        Some(Mishap::IgnoredRange) | None => {}
    }
    (if start.is_some() { 206 } else { 200 }, headers, body)
}
