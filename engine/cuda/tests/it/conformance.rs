use inboard_backend::conformance::cases;
use inboard_cuda::Cuda;

use crate::on_emulator;

fn mismatches(selected: impl Fn(&str) -> bool) -> Vec<String> {
    let mut cuda = Cuda::new(0, None).unwrap();
    let cases = cases().into_iter().filter(|case| selected(&case.name));
    cases.filter_map(|case| case.check(&mut cuda).err()).map(|mismatch| mismatch.to_string()).collect()
}

#[test]
#[ignore = "needs the emulator"]
fn every_case_passes_with_threads_in_order() {
    on_emulator(&[], || assert_eq!(mismatches(|_| true), [""; 0]));
}

#[test]
#[ignore = "needs the emulator"]
fn every_case_passes_with_threads_reversed_and_kernels_overlapping() {
    on_emulator(&[("ORDER", &"reverse"), ("CAPABILITY", &"90")], || {
        assert_eq!(mismatches(|_| true), [""; 0])
    });
}

#[test]
#[ignore = "needs the emulator"]
fn a_wrong_kernel_fails_its_cases_and_no_others() {
    on_emulator(&[("WRONG_KERNEL", &"gather")], || {
        let found = mismatches(|name| name.contains("gather") || name.starts_with("embed"));
        assert_eq!(found.len(), 2, "{found:?}");
        assert!(found.iter().all(|mismatch| mismatch.contains("gather")));
    });
}
