mod files;
mod hub;
mod tensors;
mod text;

/// The oracle's checkpoints and goldens, which are too large for the checkout.
fn oracle() -> std::path::PathBuf {
    let beside = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared");
    std::path::PathBuf::from(std::env::var_os("INBOARD_SHARED").unwrap_or(beside.into())).join("model/oracle")
}
