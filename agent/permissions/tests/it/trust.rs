use inboard_permissions::{Trust, TrustError, TrustStore};
use serde_json::json;

use crate::support::World;

fn store(world: &World) -> TrustStore {
    TrustStore::new(world.home.join("config/trust.json"), world.home.join(".qwen/trustedFolders.json"))
}

#[test]
fn trust_is_bound_to_the_folder_and_to_what_it_grants() {
    let world = World::new();
    let store = store(&world);
    let (folder, grants) = (world.work.join("sub/deep"), json!({"allow": ["Bash(make)"], "mode": "auto"}));
    assert_eq!(store.status(&folder, &grants).unwrap(), Trust::Unknown);
    store.trust(&world.work.join("down"), &grants).unwrap();
    assert_eq!(
        store.status(&folder, &json!({"mode": "auto", "allow": ["Bash(make)"]})).unwrap(),
        Trust::Trusted
    );
    assert_eq!(store.status(&folder, &json!({"allow": ["Bash"], "mode": "auto"})).unwrap(), Trust::Changed);
    assert_eq!(store.status(&world.work, &grants).unwrap(), Trust::Unknown);
    store.revoke(&folder).unwrap();
    assert_eq!(store.status(&folder, &grants).unwrap(), Trust::Refused);
}

#[test]
fn qwen_codes_list_is_honoured_as_people_save_it() {
    let world = World::new();
    let work = world.work.display();
    let list = format!(
        "\u{feff}{{\r\n// mine\r\n\"{work}/sub\": \"TRUST_PARENT\", \"{work}/sub/deep\": \"DO_NOT_TRUST\",\r\n}}"
    );
    world.write("home/.qwen/trustedFolders.json", &list);
    let status = |folder: &str| store(&world).status(&world.top.join(folder), &json!({})).unwrap();
    assert_eq!(
        ["work", "work/sub", "work/sub/deep", "outside"].map(status),
        [Trust::Trusted, Trust::Trusted, Trust::Refused, Trust::Unknown]
    );
    store(&world).revoke(&world.work).unwrap();
    assert_eq!(status("work"), Trust::Refused);
}

#[test]
fn the_first_format_stays_readable() {
    let world = World::new();
    let hash_of_no_grants = "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a";
    world.write(
        "home/config/trust.json",
        &json!({"version": 1, "folders": {"/no/project": {"grants": hash_of_no_grants}}}).to_string(),
    );
    assert_eq!(store(&world).status("/no/project".as_ref(), &json!({})).unwrap(), Trust::Trusted);
}

#[test]
fn a_broken_or_newer_file_is_never_overwritten() {
    let world = World::new();
    for text in ["{\"version\": 1, \"folders\": ", "{\"version\": 2, \"folders\": {}}"] {
        world.write("home/config/trust.json", text);
        let error = store(&world).trust(&world.work, &json!({})).unwrap_err();
        assert!(matches!(error, TrustError::Invalid { .. } | TrustError::Newer { .. }), "{error}");
        assert_eq!(std::fs::read_to_string(world.home.join("config/trust.json")).unwrap(), text);
    }
}
