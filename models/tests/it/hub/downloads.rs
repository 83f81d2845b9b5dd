use std::fs;

use inboard_models::tiny::Kind;
use inboard_models::{HubError, Resolved, list, pull};

use super::mock::{COMMIT, Mishap, MockHub};
use super::{GPU, resolve};
use crate::files::gguf_writer::Gguf;
use crate::files::{checkpoint, open};

fn one_file() -> (MockHub, Vec<u8>) {
    let (mock, mut contents) = (MockHub::start(), vec![0; 50_000]);
    fastrand::Rng::with_seed(1).fill(&mut contents);
    mock.add("o/m", "m-Q4_K_M.gguf", &contents);
    (mock, contents)
}

fn get(mock: &MockHub) -> Result<Resolved, HubError> {
    resolve(Some("o/m"), GPU, &mock.hub())
}

#[test]
fn a_checkpoint_is_fetched_once_into_the_usual_cache() {
    let mock = MockHub::start();
    mock.add_folder("o/m", checkpoint(Kind::Llama).path());
    mock.add("o/m", "original/unused.safetensors", b"unused");
    let path = get(&mock).unwrap().path;
    let repo = mock.home.path().join(".cache/huggingface/hub/models--o--m");
    assert_eq!(
        (&path, fs::read_to_string(repo.join("refs/main")).unwrap()),
        (&repo.join("snapshots").join(COMMIT), COMMIT.into())
    );
    let model = open(&path);
    assert!(model.name == "m" && model.chat.template.is_some());
    assert!(!mock.requests().concat().contains("unused"));
    assert_eq!((get(&mock).unwrap().path, mock.requests().len()), (path, 0));
    assert!(list(&GPU, &mock.hub()).iter().any(|listed| listed.name == "o/m" && listed.path.is_some()));
}

#[test]
fn a_split_gguf_comes_with_its_mtp_head() {
    let (mock, (mut gguf, _)) = (MockHub::start(), Gguf::tiny(Kind::Hybrid));
    mock.add("o/m", "MTP/mtp-m-Q4_0.gguf", &gguf.split_off("blk.4.").bytes());
    mock.add("o/m", "Q8_0/m-Q8_0-00002-of-00002.gguf", &gguf.split_off("blk.1.").bytes());
    mock.add("o/m", "Q8_0/m-Q8_0-00001-of-00002.gguf", &gguf.bytes());
    mock.add("o/m", "m-Q4_K_M.gguf", b"unused");
    assert!(open(&resolve(Some("o/m:q8_0"), GPU, &mock.hub()).unwrap().path).weights.mtp.is_some());
    let message = resolve(Some("o/m:Q6_K"), GPU, &mock.hub()).unwrap_err().to_string();
    assert!(message.ends_with("one of: Q8_0, Q4_K_M"), "{message}");
}

#[test]
fn a_model_that_cannot_run_is_refused_before_its_weights_are_fetched() {
    let mock = MockHub::start();
    mock.add("o/m", "config.json", br#"{"model_type": "qwen3_5_moe"}"#);
    mock.add("o/m", "model.safetensors", b"large");
    assert!(get(&mock).unwrap_err().to_string().contains("MoE"));
    assert!(!mock.requests().concat().contains("model.safetensors"));
}

#[test]
fn a_large_gguf_that_cannot_run_is_refused_by_its_header() {
    let (mock, mut gguf) = (MockHub::start(), Gguf::default());
    gguf.set("general.architecture", candle_core::quantized::gguf_file::Value::String("qwen35moe".into()));
    mock.add("o/m", "m-Q4_K_M.gguf", &gguf.bytes());
    mock.state().claimed_size = Some(200 << 20);
    assert!(get(&mock).unwrap_err().to_string().contains("MoE"));
    assert_eq!(mock.requests().concat().matches("/storage/").count(), 1);
}

#[test]
fn a_broken_connection_is_resumed_where_it_stopped() {
    let (mock, contents) = one_file();
    mock.state().mishaps.extend([
        Mishap::CutAfter(10_000),
        Mishap::Status(503),
        Mishap::CutAfter(5_000),
        Mishap::Status(410),
    ]);
    assert!(matches!(get(&mock), Err(HubError::Interrupted { .. })));
    mock.requests();
    assert_eq!(fs::read(get(&mock).unwrap().path).unwrap(), contents);
    let fetches: Vec<_> =
        mock.requests().into_iter().filter(|request| request.contains("/storage/")).collect();
    assert!(fetches.len() == 1 && fetches[0].contains("range: bytes=15000-"), "{fetches:?}");
}

#[test]
fn a_server_that_ignores_ranges_still_gives_the_right_file() {
    let (mock, contents) = one_file();
    mock.state().mishaps.extend([Mishap::CutAfter(10_000), Mishap::IgnoredRange]);
    assert_eq!(fs::read(get(&mock).unwrap().path).unwrap(), contents);
}

#[test]
fn a_corrupt_download_never_enters_the_cache() {
    let (mock, contents) = one_file();
    mock.state().mishaps.push_back(Mishap::FlippedByte);
    assert!(matches!(get(&mock), Err(HubError::Corrupt { .. })));
    assert!(matches!(
        resolve(Some("o/m"), GPU, &mock.hub_with(&[("HF_HUB_OFFLINE", "1")])),
        Err(HubError::Unreachable { .. })
    ));
    assert_eq!(fs::read(get(&mock).unwrap().path).unwrap(), contents);
}

#[test]
fn pull_repairs_a_damaged_file_and_a_damaged_partial_one() {
    let (mock, contents) = one_file();
    let path = get(&mock).unwrap().path;
    let blob = path.canonicalize().unwrap();
    fs::write(&blob, vec![0; contents.len()]).unwrap();
    fs::write(blob.with_extension("incomplete"), b"wrong").unwrap();
    assert_eq!(fs::read(pull("o/m", &mock.hub()).unwrap().path).unwrap(), contents);
}

#[test]
fn two_runs_share_one_download() {
    let (mock, contents) = one_file();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| assert_eq!(fs::read(get(&mock).unwrap().path).unwrap(), contents));
        }
    });
    assert_eq!(mock.requests().concat().matches("/storage/").count(), 1);
}

#[test]
fn a_download_too_large_for_the_disk_does_not_start() {
    let (mock, _) = one_file();
    mock.state().claimed_size = Some(1 << 60);
    assert!(matches!(get(&mock), Err(HubError::DiskFull { .. })));
    assert!(!mock.requests().concat().contains("/storage/"));
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let (mock, _) = one_file();
    resolve(Some("o/m"), GPU, &mock.hub_with(&[("HF_TOKEN", "secret")])).unwrap();
    for request in mock.requests() {
        assert_eq!(request.contains("bearer secret"), !request.contains("/storage/"), "{request}");
    }
}

#[test]
fn file_names_from_the_hub_stay_inside_the_cache() {
    let mock = MockHub::start();
    mock.add("o/m", "../../m-Q4_K_M.gguf", b"outside");
    assert!(matches!(get(&mock), Err(HubError::NoModel { .. })));
}

#[tokio::test]
async fn resolving_works_inside_an_async_runtime() {
    assert_eq!(get(&one_file().0).unwrap().name, "o/m");
}

#[test]
fn paths_and_unknown_names_never_reach_the_hub() {
    let mock = MockHub::start();
    let named = |name| resolve(Some(name), GPU, &mock.hub());
    fs::write(mock.home.path().join("m.gguf"), b"").unwrap();
    assert_eq!(named("~/m.gguf").unwrap().path, mock.home.path().join("m.gguf"));
    assert!(matches!(named("models/missing.gguf"), Err(HubError::NoSuchPath(_))));
    assert!(named("qwen").unwrap_err().to_string().contains("qwen3.8-27b"));
    assert_eq!(mock.requests().len(), 0);
}
