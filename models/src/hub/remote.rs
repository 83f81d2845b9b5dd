//! Asks the hub what a repository holds, and fetches the files that make up one model.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hf_hub::api::RepoInfo;
use hf_hub::api::tokio::{Api, ApiBuilder, ApiRepo};
use hf_hub::{Repo, RepoType};
use reqwest::header::{ACCEPT_ENCODING, CONTENT_LENGTH, ETAG, LOCATION, RANGE};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, Response, Url};

use super::reference::{Reference, Selection};
use super::transfer::{Checksum, RemoteFile, Transfer};
use super::{Hub, HubError};
use crate::error::At;
use crate::load::folder::config;
use crate::load::folder::shards::{INDEX, shard_names, stays_inside};
use crate::load::gguf::{GgufName, check_front};
use crate::storage::{Progress, progress_bar, require_space};
use crate::{Model, OpenOptions};

const ANSWER_WITHIN: Duration = Duration::from_secs(20);
/// Qwen3.5's vocabulary makes a GGUF header of 11 MB.
const HEADER_BYTES: u64 = 16 << 20;
const MAX_REDIRECTS: usize = 8;
const TEXT_FILES: [&str; 5] = [
    "generation_config.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "tokenizer.json",
];

/// What one model needs from one revision of a repository.
pub(super) struct Plan {
    repo: String,
    commit: String,
    is_main: bool,
    /// Weights come last, so that a snapshot which has them has the rest.
    files: Vec<RemoteFile>,
    /// Needed only if the model turns out to have no MTP head inside.
    mtp: Option<String>,
    path: PathBuf,
}

impl Plan {
    pub fn bytes(&self) -> u64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add(file.size))
    }
}

impl Hub {
    pub(super) fn plan(&self, reference: Reference) -> Result<Plan, HubError> {
        self.connect(reference.repo, async |remote| remote.plan(reference).await)
    }

    /// Returns the path to open.
    pub(super) fn fetch(&self, plan: &Plan) -> Result<PathBuf, HubError> {
        self.connect(&plan.repo, async |remote| remote.fetch(plan).await)?;
        Ok(plan.path.clone())
    }

    /// Works on a thread of its own, so the caller may be inside an async runtime or not.
    fn connect<T: Send>(
        &self,
        repo: &str,
        work: impl AsyncFnOnce(Remote) -> Result<T, HubError> + Send,
    ) -> Result<T, HubError> {
        if self.offline {
            return Err(HubError::Unreachable {
                repo: repo.to_owned(),
                reason: "HF_HUB_OFFLINE is set".into(),
            });
        }
        let failed =
            |error: &dyn Error| HubError::Failed { repo: repo.to_owned(), reason: root_cause(error) };
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .map_err(|error| failed(&error))?;
            let api = ApiBuilder::from_cache(self.cache.clone())
                .with_endpoint(self.endpoint.clone())
                .with_token(self.token.clone())
                .with_user_agent("inboard", env!("CARGO_PKG_VERSION"))
                .build()
                .map_err(|error| failed(&error))?;
            let direct =
                Client::builder().redirect(Policy::none()).build().map_err(|error| failed(&error))?;
            let result = runtime.block_on(work(Remote { hub: self, repo, api, direct }));
            // A name lookup that hangs would otherwise be waited for.
            runtime.shutdown_background();
            result
        };
        std::thread::scope(|scope| scope.spawn(run).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

pub(super) fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

struct Remote<'a> {
    hub: &'a Hub,
    repo: &'a str,
    api: Api,
    /// Follows no redirects: a file's checksum is in the redirect that leads to it.
    direct: Client,
}

impl Remote<'_> {
    fn at(&self, revision: &str) -> ApiRepo {
        self.api.repo(Repo::with_revision(self.repo.to_owned(), RepoType::Model, revision.to_owned()))
    }

    fn failed(&self, reason: impl Into<String>) -> HubError {
        HubError::Failed { repo: self.repo.to_owned(), reason: reason.into() }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, HubError> {
        let repo = self.repo.to_owned();
        match request.timeout(ANSWER_WITHIN).send().await {
            Err(error) if error.is_builder() => {
                Err(self.failed("HF_ENDPOINT is not an http or https address"))
            }
            Err(error) => Err(HubError::Unreachable { repo, reason: root_cause(&error) }),
            Ok(response) => match response.status().as_u16() {
                401 => Err(HubError::Unauthorized { repo }),
                status @ (403 | 404) => Err(HubError::Refused { repo, status }),
                status @ 400.. => Err(self.failed(format!("status {status}"))),
                _ => Ok(response),
            },
        }
    }

    /// The revision's commit and files.
    async fn list(&self, revision: &str) -> Result<(String, Vec<String>), HubError> {
        let info = self.send(self.at(revision).info_request()).await?.json::<RepoInfo>().await;
        let info = info
            .ok()
            .filter(|info| !info.sha.is_empty() && info.sha.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let info = info.ok_or_else(|| self.failed("its answer is not a list of files"))?;
        Ok((
            info.sha,
            info.siblings.into_iter().map(|file| file.rfilename).filter(|name| stays_inside(name)).collect(),
        ))
    }

    async fn plan(&self, reference: Reference<'_>) -> Result<Plan, HubError> {
        let (is_main, (commit, names)) = match self.list(reference.revision.unwrap_or("main")).await {
            // Publishers squash their history, and mirrors may keep only `main`.
            Err(HubError::Refused { status: 404, .. }) if reference.revision.is_some() => {
                (true, self.list("main").await?)
            }
            listed => (reference.revision.is_none(), listed?),
        };
        let snapshot = self.hub.cache.model(self.repo.to_owned()).pointer_path(&commit);
        let (wanted, mtp, path) = match reference.select(&names)? {
            Selection::Gguf(name) => {
                (name.parts(), name.mtp_among(&names).map(str::to_owned), snapshot.join(name.full))
            }
            Selection::Safetensors => {
                let offered = |list: &[&str]| {
                    names.iter().filter(|name| list.contains(&name.as_str())).cloned().collect::<Vec<_>>()
                };
                let settings = self.describe_all(&commit, &offered(&["config.json", INDEX])).await?;
                self.download(&commit, &settings, &Progress::Hidden).await?;
                // A model that cannot run is refused before its weights are fetched.
                config::read(&snapshot.join("config.json"))?;
                (offered(&TEXT_FILES).into_iter().chain(shard_names(&snapshot)?).collect(), None, snapshot)
            }
        };
        let files = self.describe_all(&commit, &wanted).await?;
        Ok(Plan { repo: self.repo.to_owned(), commit, is_main, files, mtp, path })
    }

    async fn describe_all(&self, commit: &str, names: &[String]) -> Result<Vec<RemoteFile>, HubError> {
        let mut files = Vec::new();
        for name in names {
            files.push(self.describe(commit, name).await?);
        }
        Ok(files)
    }

    async fn describe(&self, commit: &str, name: &str) -> Result<RemoteFile, HubError> {
        let escaped = name.replace('%', "%25").replace('#', "%23").replace('?', "%3F");
        let url =
            Url::parse(&self.at(commit).url(&escaped)).map_err(|error| self.failed(error.to_string()))?;
        let (mut next, mut etag, mut size) = (url.clone(), None, None);
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.direct.head(next.clone()).header(ACCEPT_ENCODING, "identity");
            if let Some(token) = self.hub.token.as_ref().filter(|_| next.origin() == url.origin()) {
                request = request.bearer_auth(token);
            }
            let response = self.send(request).await?;
            let header = |name: &str| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
            let arrived = !response.status().is_redirection();
            etag = etag.or(header("x-linked-etag")).or(header(ETAG.as_str()).filter(|_| arrived));
            size = size.or(header("x-linked-size")).or(header(CONTENT_LENGTH.as_str()).filter(|_| arrived));
            match header(LOCATION.as_str()).and_then(|location| next.join(&location).ok()) {
                Some(location) if !arrived && (etag.is_none() || size.is_none()) => next = location,
                _ => break,
            }
        }
        match (etag.and_then(|etag| Checksum::from_etag(&etag)), size.and_then(|size| size.parse().ok())) {
            (Some(checksum), Some(size)) => Ok(RemoteFile { name: name.to_owned(), url, size, checksum }),
            _ => Err(self.failed(format!("it gives no size and checksum for {name}"))),
        }
    }

    async fn fetch(&self, plan: &Plan) -> Result<(), HubError> {
        self.download(&plan.commit, &plan.files, &self.hub.progress).await?;
        let lacks_mtp = || {
            Model::open(&plan.path, &OpenOptions::default()).is_ok_and(|model| model.weights.mtp.is_none())
        };
        if let Some(name) = plan.mtp.as_ref().filter(|_| lacks_mtp()) {
            self.download(&plan.commit, &[self.describe(&plan.commit, name).await?], &self.hub.progress)
                .await?;
        }
        if plan.is_main {
            let noted = self.hub.cache.model(self.repo.to_owned()).create_ref(&plan.commit);
            noted.map_err(|error| HubError::writing(self.hub.folder(), 0, error))?;
        }
        Ok(())
    }

    async fn front(&self, file: &RemoteFile) -> reqwest::Result<Vec<u8>> {
        let request =
            self.api.client().get(file.url.clone()).header(RANGE, format!("bytes=0-{}", HEADER_BYTES - 1));
        let (mut response, mut front) = (request.timeout(ANSWER_WITHIN).send().await?, Vec::new());
        while (front.len() as u64) < HEADER_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            front.extend_from_slice(&chunk);
        }
        Ok(front)
    }

    async fn download(&self, commit: &str, files: &[RemoteFile], shown: &Progress) -> Result<(), HubError> {
        let transfers: Vec<_> =
            files.iter().map(|file| Transfer::new(self.hub, self.repo, commit, file)).collect();
        let missing = transfers.iter().map(Transfer::missing_bytes).fold(0, u64::saturating_add);
        let folder = self.hub.folder();
        let room = std::fs::create_dir_all(folder).and_then(|()| require_space(folder, missing));
        room.map_err(|error| HubError::writing(folder, missing, error))?;

        let action = format!("{} {}", if missing == 0 { "Verifying" } else { "Downloading" }, self.repo);
        let progress =
            progress_bar(shown, action, files.iter().map(|file| file.size).fold(0, u64::saturating_add));
        for (file, transfer) in files.iter().zip(transfers) {
            // A large GGUF that cannot run is refused by its header, before the rest is fetched.
            if GgufName::parse(&file.name).is_some()
                && file.size > 8 * HEADER_BYTES
                && transfer.missing_bytes() == file.size
            {
                check_front(&self.front(file).await.unwrap_or_default()).at(Path::new(&file.name))?;
            }
            transfer.run(self.api.client(), &progress).await?;
        }
        Ok(())
    }
}
