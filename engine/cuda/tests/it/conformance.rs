use std::collections::BTreeSet;
use std::fs::File;

use flate2::read::GzDecoder;
use inboard_backend::conformance::cases;
use inboard_backend::{Backend, Execution};
use inboard_cuda::Cuda;

use crate::on_emulator;

fn mismatches(cuda: &mut Cuda, selected: impl Fn(&str) -> bool) -> Vec<String> {
    let cases = cases().into_iter().filter(|case| selected(&case.name));
    cases.filter_map(|case| case.check(cuda).err()).map(|mismatch| mismatch.to_string()).collect()
}

fn all_kernels() -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/ptx")).unwrap() {
        let ptx = std::io::read_to_string(GzDecoder::new(File::open(file.unwrap().path()).unwrap())).unwrap();
        names.extend(ptx.split(".entry ").skip(1).map(|entry| entry.split_once('(').unwrap().0.to_owned()));
    }
    names
}

/// Every case must pass, and together they must run every kernel but those of the other cards.
fn assert_cases_pass_and_reach_all_kernels_but(of_other_cards: &str) {
    let mut cuda = Cuda::new(0, None).unwrap();
    cuda.set_execution(Execution::Timed);
    assert_eq!(mismatches(&mut cuda, |_| true), [""; 0]);
    let mut unreached = all_kernels();
    unreached.retain(|name| !name.starts_with(of_other_cards));
    for cost in cuda.take_kernel_costs() {
        unreached.remove(cost.name.split(' ').next().unwrap());
    }
    // These two belong to no program.
    assert_eq!(Vec::from_iter(unreached), ["read_memory", "repack"]);
}

#[test]
#[ignore = "needs the emulator"]
fn every_case_passes_with_threads_in_order_and_kernels_overlapping() {
    on_emulator(&[("CAPABILITY", &"120")], || {
        assert_eq!(mismatches(&mut Cuda::new(0, None).unwrap(), |_| true), [""; 0]);
    });
}

#[test]
#[ignore = "needs the emulator"]
fn on_a_large_card_with_threads_reversed_the_cases_pass_and_reach_every_kernel() {
    on_emulator(&[("ORDER", &"reverse"), ("PROCESSORS", &"132")], || {
        assert_cases_pass_and_reach_all_kernels_but("warpgroup_matmul");
    });
}

#[test]
#[ignore = "needs the emulator"]
fn on_sm_90_the_cases_pass_and_reach_every_kernel() {
    on_emulator(&[("CAPABILITY", &"90")], || assert_cases_pass_and_reach_all_kernels_but("tiled_matmul"));
}

#[test]
#[ignore = "needs the emulator"]
fn a_wrong_kernel_fails_its_cases_and_no_others() {
    on_emulator(&[("WRONG_KERNEL", &"gather")], || {
        let mut cuda = Cuda::new(0, None).unwrap();
        let found = mismatches(&mut cuda, |name| name.contains("gather") || name.starts_with("embed"));
        assert_eq!(found.len(), 2, "{found:?}");
        assert!(found.iter().all(|mismatch| mismatch.contains("gather")));
    });
}
