//! `web_fetch`, against a server of our own under two names.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::Request;
use axum::response::{Html, IntoResponse, Redirect};
use serde_json::{Value, json};

use crate::support::{Home, Piped, ScriptedModel, call, text};

struct Site {
    port: u16,
    visited: Arc<Mutex<Vec<String>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Site {
    fn new() -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, visited) = (listener.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
        let log = visited.clone();
        let router = Router::new().fallback(async move |request: Request| {
            log.lock().unwrap().push(request.uri().path().to_owned());
            match request.uri().path() {
                "/near" => Redirect::to("/page").into_response(),
                "/far" => Redirect::to(&format!("http://localhost:{port}/page")).into_response(),
                "/loop" => Redirect::to("/loop").into_response(),
                "/huge" => "x".repeat(6 << 20).into_response(),
                _ => Html("<script>x()</script><h1>Title</h1>").into_response(),
            }
        });
        runtime.spawn(async { axum::serve(listener, router).await });
        Self { port, visited, _runtime: runtime }
    }

    fn fetch(&self, path: &str) -> Value {
        call("web_fetch", json!({"url": format!("http://127.0.0.1:{}{path}", self.port), "prompt": "read"}))
    }
}

#[test]
fn each_host_needs_permission_and_limits_hold() {
    let (home, site) = (Home::new(), Site::new());
    let model = ScriptedModel::new([site.fetch("/page"), text("Done.")]);
    assert_eq!(
        home.run(&model, &["-p", "go", "-o", "json"]).result()["permission_denials"][0]["tool_name"],
        "web_fetch"
    );
    assert!(site.visited.lock().unwrap().is_empty());

    let model = ScriptedModel::new(
        ["/far", "/near", "/huge", "/loop"].map(|path| site.fetch(path)).into_iter().chain([text("Done.")]),
    );
    home.run(&model, &["-p", "go", "--allowed-tools", "WebFetch(127.0.0.1)"]);
    assert!(model.last_message(1).contains("WebFetch(localhost)"));
    assert_eq!(site.visited.lock().unwrap()[..3], ["/far", "/near", "/page"]);
    assert_eq!(model.last_message(2).trim(), "# Title");
    assert!(model.last_message(3).ends_with("larger than the limit of 5 MB"));
    assert!(model.last_message(4).ends_with("redirects more than 10 times"));
}

#[test]
fn a_redirect_to_another_host_asks_again() {
    let (home, site) = (Home::new(), Site::new());
    let model = ScriptedModel::new([site.fetch("/far"), text("Done.")]);
    let mut run =
        Piped::spawn(&mut home.agent(&model, &["--input-format", "stream-json", "-o", "stream-json"]));
    run.send(json!({"type": "user", "message": {"content": "go"}}));
    for host in ["127.0.0.1", "localhost"] {
        let asked = run.until("control_request");
        assert!(asked["request"]["input"]["url"].as_str().unwrap().contains(host));
        let response = json!({"subtype": "success", "request_id": asked["request_id"], "response": {"behavior": "allow"}});
        run.send(json!({"type": "control_response", "response": response}));
    }
    run.until("result");
    assert_eq!(model.last_message(1).trim(), "# Title");
}
