use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use inboard_engine::{EngineOptions, KvFormat};
use inboard_models::tiny::Kind;

use crate::support::*;

/// Keeps the self-test results of the usual folder, and none of its checkpoints.
pub fn on_disk(folder: &Path) -> EngineOptions {
    let options = fast_device();
    for file in fs::read_dir(options.cache_dir.as_ref().unwrap()).unwrap().flatten() {
        let _ = fs::copy(file.path(), folder.join(file.file_name()));
    }
    EngineOptions { cache_dir: Some(folder.to_owned()), disk_bytes: 1 << 30, ..options }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder.join("checkpoints")).into_iter().flatten().map(|file| file.unwrap().path()).collect()
}

fn request(seed: u64) -> Request {
    Request { breakpoints: vec![150], ..sampled(&noise(seed, 155), 8, 1) }
}

#[test]
fn a_restart_resumes_with_the_same_bits_from_private_files() {
    for weights in both_kinds() {
        let folder = tempfile::tempdir().unwrap();
        let options = on_disk(folder.path());
        let first = request(1).run(&start(&weights, &options));
        let again = request(1).run(&start(&weights, &options));
        assert_eq!((again.cached(), again.bits()), (150, first.bits()));

        let continued = [noise(1, 155), first.tokens, vec![9]].concat();
        assert_eq!(greedy(&continued, 1).run(&start(&weights, &options)).cached(), 162);
        assert!(
            files(folder.path())
                .iter()
                .all(|file| fs::metadata(file).unwrap().permissions().mode() & 0o077 == 0)
        );
    }
}

#[test]
fn a_side_question_does_not_cost_a_conversation_its_place_on_disk() {
    let folder = tempfile::tempdir().unwrap();
    let (weights, options) = (tiny_weights(Kind::Hybrid), on_disk(folder.path()));
    let engine = start(&weights, &options);
    let history = [noise(1, 155), request(1).run(&engine).tokens].concat();
    let asking = |seed| greedy(&[&history[..], &noise(seed, 20)].concat(), 3);
    asking(2).run(&engine);
    drop(engine);
    assert_eq!(asking(3).run(&start(&weights, &options)).cached(), 162);
}

#[test]
fn an_idle_engine_saves_by_itself() {
    let folder = tempfile::tempdir().unwrap();
    let engine = start(&tiny_weights(Kind::Llama), &on_disk(folder.path()));
    request(1).run(&engine);
    wait_until(|| {
        files(folder.path()).iter().any(|file| file.extension().is_some_and(|length| length == "150"))
    });
}

#[test]
fn a_damaged_file_is_dropped_and_written_anew() {
    let weights = tiny_weights(Kind::Hybrid);
    let damages: [fn(&mut Vec<u8>); 2] = [|bytes| bytes[1000] ^= 1, |bytes| bytes.truncate(5)];
    for (extension, damage) in ["page", "150"].into_iter().zip(damages) {
        let folder = tempfile::tempdir().unwrap();
        let options = on_disk(folder.path());
        let first = request(1).run(&start(&weights, &options));
        let file =
            files(folder.path()).into_iter().find(|file| file.extension().unwrap() == extension).unwrap();
        let mut bytes = fs::read(&file).unwrap();
        damage(&mut bytes);
        fs::write(&file, bytes).unwrap();
        for cached in [0, 150] {
            let again = request(1).run(&start(&weights, &options));
            assert_eq!((again.cached(), again.bits()), (cached, first.bits()));
        }
    }
}

#[test]
fn other_weights_and_formats_miss_and_the_size_is_capped() {
    let folder = tempfile::tempdir().unwrap();
    let (mut weights, options) = (tiny_weights(Kind::Hybrid), on_disk(folder.path()));
    let size = || files(folder.path()).iter().map(|file| fs::metadata(file).unwrap().len()).sum::<u64>();
    request(1).run(&start(&weights, &options));
    let options = EngineOptions { disk_bytes: 2 * size(), ..options };
    let narrow = EngineOptions { kv: Some(KvFormat::Q8), ..options.clone() };
    assert_eq!(request(1).run(&start(&weights, &narrow)).cached(), 0);
    weights.fingerprint += 1;
    for cached in [0, 150] {
        assert_eq!(request(1).run(&start(&weights, &options)).cached(), cached);
        assert!(size() <= options.disk_bytes);
    }
}

#[test]
fn a_long_conversation_pushes_out_neither_its_fixed_prompt_nor_another() {
    let folder = tempfile::tempdir().unwrap();
    let (weights, options) = (tiny_weights(Kind::Hybrid), on_disk(folder.path()));
    greedy(&noise(2, 70), 1).run(&start(&weights, &options));
    // One end and one page.
    let size: u64 = files(folder.path()).iter().map(|file| fs::metadata(file).unwrap().len()).sum();
    let options = EngineOptions { disk_bytes: 5 * size, ..options };
    let turn = |len| Request { breakpoints: vec![150], ..greedy(&noise(1, len), 1) };
    (155..162).for_each(|len| drop(turn(len).run(&start(&weights, &options))));

    let engine = start(&weights, &options);
    let cached = [turn(151), greedy(&noise(2, 71), 1)].map(|request| request.run(&engine).cached());
    assert_eq!(cached, [150, 70]);
}

#[test]
fn a_restart_after_a_side_question_reads_under_a_page_again() {
    let folder = tempfile::tempdir().unwrap();
    let (weights, options) = (tiny_weights(Kind::Llama), on_disk(folder.path()));
    let engine = start(&weights, &options);
    let after_the_turn = |seed| greedy(&[noise(1, 200), noise(seed, 30)].concat(), 1);
    greedy(&noise(1, 200), 1).run(&engine);
    after_the_turn(2).run(&engine);
    drop(engine);
    assert_eq!(after_the_turn(3).run(&start(&weights, &options)).cached(), 192);
}

#[test]
fn other_streams_go_on_while_a_long_conversation_is_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let options = EngineOptions { context: Some(2560), ..on_disk(folder.path()) };
    let (weights, long) = (tiny_weights(Kind::Hybrid), noise(1, 2200));
    let first = Request { breakpoints: vec![2195], ..greedy(&long, 2) }.run(&start(&weights, &options));

    let (engine, journal) = (start(&weights, &options), Arc::new(Mutex::new(String::new())));
    let noted = |letter, request| Request { journal: Some((letter, journal.clone())), ..request };
    let requests = [noted('a', greedy(&[1, 2], 9)), noted('b', greedy(&long, 2))];
    let again = submit_together(&engine, requests).into_iter().map(Pending::wait).last().unwrap();
    assert_eq!((again.cached(), again.bits()), (2195, first.bits()));
    // It takes three pieces.
    let journal = journal.lock().unwrap();
    assert!(journal.split('B').next().unwrap().matches('a').count() >= 2, "{journal}");
}
