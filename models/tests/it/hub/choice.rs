use inboard_models::tiny::Kind;
use inboard_models::{Download, HubError, Machine, list, pull};

use super::mock::MockHub;
use super::{CPU, GPU, resolve};
use crate::files::checkpoint;

fn offer_27b(mock: &MockHub) {
    mock.add("unsloth/Qwen3.8-27B-GGUF", "Qwen3.8-27B-UD-Q4_K_M.gguf", b"27");
}

fn offer_4b(mock: &MockHub) {
    mock.add("unsloth/Qwen3.5-4B-MTP-GGUF", "Qwen3.5-4B-Q4_K_M.gguf", b"4");
}

fn offer_smol(mock: &MockHub, size: &str) {
    mock.add_folder(&format!("HuggingFaceTB/SmolLM2-{size}-Instruct"), checkpoint(Kind::Llama).path());
}

fn default_name(machine: Machine, mock: &MockHub) -> String {
    let name = resolve(None, machine, &mock.hub()).unwrap().name;
    assert_eq!(list(&machine, &mock.hub()).into_iter().find(|listed| listed.default).unwrap().name, name);
    name
}

#[test]
fn a_large_gpu_gets_the_flagship_and_a_cpu_a_smaller_model() {
    for (machine, expected) in [(GPU, "qwen3.8-27b"), (CPU, "qwen3.5-4b")] {
        let mock = MockHub::start();
        offer_27b(&mock);
        offer_4b(&mock);
        assert_eq!(default_name(machine, &mock), expected);
    }
}

#[test]
fn a_downloaded_qwen_that_fits_is_preferred_without_asking_the_hub() {
    let mock = MockHub::start();
    offer_27b(&mock);
    mock.add_folder("Qwen/Qwen3.5-9B", checkpoint(Kind::Hybrid).path());
    pull("Qwen/Qwen3.5-9B", &mock.hub()).unwrap();
    mock.requests();
    assert_eq!((default_name(GPU, &mock).as_str(), mock.requests().len()), ("qwen3.5-9b", 0));

    pull("Qwen3.8-27B", &mock.hub()).unwrap();
    assert_eq!([default_name(GPU, &mock), default_name(CPU, &mock)], ["qwen3.8-27b", "qwen3.5-9b"]);
    offer_4b(&mock);
    assert_eq!(default_name(Machine { gpu_bytes: Some(6 << 30), ..GPU }, &mock), "qwen3.5-4b");
}

#[test]
fn refusals_lead_to_smollm_and_are_remembered() {
    for status in [403, 404] {
        let mock = MockHub::start();
        mock.state().other_repos = Some(status);
        offer_smol(&mock, "1.7B");
        let first = resolve(None, GPU, &mock.hub()).unwrap();
        assert!(
            first.name == "smollm2-1.7b" && first.why.starts_with("the hub refused qwen3.8-27b, qwen3.5-9b"),
            "{first:?}"
        );
        mock.requests();
        assert_eq!((resolve(None, GPU, &mock.hub()).unwrap(), mock.requests().len()), (first, 0));

        offer_4b(&mock);
        assert_eq!(resolve(None, GPU, &mock.hub_with(&[("HF_TOKEN", "new")])).unwrap().name, "qwen3.5-4b");
    }
}

#[test]
fn other_failures_of_the_hub_do_not_lead_to_a_lesser_model() {
    let mock = MockHub::start();
    offer_smol(&mock, "1.7B");
    pull("smollm2-1.7b", &mock.hub()).unwrap();
    for status in [401, 429, 500, 503] {
        mock.state().other_repos = Some(status);
        let message = resolve(None, GPU, &mock.hub()).unwrap_err().to_string();
        assert!(
            message.contains(&format!("status {status}")) && message.contains("Qwen3.8-27B"),
            "{message}"
        );
    }
}

#[test]
fn with_no_network_the_best_downloaded_model_runs() {
    let mock = MockHub::start();
    mock.state().other_repos = Some(0);
    assert!(matches!(resolve(None, GPU, &mock.hub()), Err(HubError::Unreachable { .. })));
    for size in ["135M", "360M"] {
        offer_smol(&mock, size);
        pull(&format!("smollm2-{size}"), &mock.hub()).unwrap();
    }
    let chosen = resolve(None, GPU, &mock.hub()).unwrap();
    assert!(chosen.name == "smollm2-360m" && chosen.why.contains("cannot be reached"), "{chosen:?}");
    mock.requests();
    let offline = resolve(None, GPU, &mock.hub_with(&[("HF_HUB_OFFLINE", "True")])).unwrap();
    assert_eq!((offline.path, mock.requests().len()), (chosen.path, 0));
}

#[test]
fn only_an_unnamed_download_over_8_gb_asks_first() {
    let mock = MockHub::start();
    offer_27b(&mock);
    offer_4b(&mock);
    // No disk holds this, so going ahead shows as a full disk.
    let bytes = 1 << 60;
    mock.state().claimed_size = Some(bytes);
    let answering = |answer| {
        inboard_models::resolve(None, &GPU, &mock.hub(), &mut |download| {
            assert_eq!(*download, Download { name: "qwen3.8-27b".into(), bytes });
            answer
        })
    };
    assert!(answering(false).unwrap_err().to_string().contains("`inboard pull qwen3.8-27b`"));
    assert!(matches!(answering(true), Err(HubError::DiskFull { .. })));
    assert!(matches!(resolve(Some("qwen3.8-27b"), GPU, &mock.hub()), Err(HubError::DiskFull { .. })));
}
