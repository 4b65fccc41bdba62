//! Learns an image's digest, user and variables by starting it, so that only the nodes need the registry.

use std::collections::BTreeMap;

use tokio::io::AsyncReadExt;

use super::manifest::{self, SANDBOX, User};
use super::pods::Pods;
use crate::error::{Problem, Result};
use crate::manifest::{ImageSource, KubernetesSettings, Platform};
use crate::sandbox::spec::git_trust;
use crate::sandbox::{Image, patience};

pub const NEEDS: &str = "on Kubernetes an image needs sh, cat, gzip, head, mkfifo, rm, sleep and tar";
pub const PUSH_IT: &str =
    "push the image to a registry that the cluster can pull from, and name that in `image`";

/// For an image that would run as root where that is not allowed.
const ORDINARY_USER: u32 = 1000;

const LOOK: &str = r#"
for program in cat gzip head mkfifo rm sleep tar; do command -v $program >/dev/null || printf '%s ' $program; done
printf '\0'; while read -r name id rest; do [ $name != Uid: ] || printf '%s\0' $id; done </proc/1/status
cat /proc/1/environ; printf end"#;

#[derive(Clone)]
pub struct Inspected {
    pub image: Image,
    pub uid: u32,
}

pub async fn inspect(
    pods: &Pods,
    settings: &KubernetesSettings,
    name: &str,
    platform: Option<Platform>,
    root_allowed: bool,
) -> Result<Inspected> {
    let start = |user| pods.start(manifest::idle(settings, name, platform, user));
    let (pod, running) = match settings.run_as_user {
        Some(0) => start(User::Root).await?,
        Some(uid) => start(User::Id(uid)).await?,
        None if root_allowed => start(User::Any).await?,
        None => match start(User::Own).await {
            Err(problem) if problem.message.contains("runAsNonRoot") => {
                start(User::Id(ORDINARY_USER)).await?
            }
            started => started?,
        },
    };
    let mut answer = Vec::new();
    let mut stream = pod.exec(SANDBOX, LOOK).await?.take(1 << 20);
    let _ = tokio::time::timeout(patience(), stream.read_to_end(&mut answer)).await;
    let (uid, env) = parse(&String::from_utf8_lossy(&answer))?;
    let source = ImageSource::Named(name.into());
    let (digest, location) = (digest(&running.image_id).into(), pin(name, &running.image_id));
    Ok(Inspected { image: Image { source, digest, platform, env, location }, uid })
}

fn parse(answer: &str) -> Result<(u32, BTreeMap<String, String>)> {
    let broken = || Problem::new("the stream to its pod broke").transient();
    let mut fields = answer.strip_suffix("end").ok_or_else(broken)?.split('\0');
    if let Some(missing) = fields.next().filter(|missing| !missing.is_empty()) {
        return Err(Problem::new(format!("it has no {}", missing.trim().replace(' ', ", "))).help(NEEDS));
    }
    let uid = fields.next().and_then(|uid| uid.parse().ok()).ok_or_else(broken)?;
    let is_images = |name: &str| !name.starts_with("KUBERNETES_") && !matches!(name, "HOSTNAME" | "HOME");
    let variables = fields.filter_map(|field| field.split_once('=')).filter(|(name, _)| is_images(name));
    let mut env: BTreeMap<String, String> =
        variables.map(|(name, value)| (name.into(), value.into())).collect();
    // The workdir is a volume, which root owns, and git refuses another user's repository.
    if uid != 0 {
        let trust = git_trust(&env);
        env.extend(trust);
    }
    Ok((uid, env))
}

pub fn digest(image_id: &str) -> &str {
    image_id.rfind("sha256:").map_or(image_id, |start| &image_id[start..])
}

/// A name by which every node pulls the same image. One that was loaded onto the nodes has none.
fn pin(name: &str, image_id: &str) -> String {
    let reference = |text| crate::image::pullable(text).ok();
    let pulled = image_id.trim_start_matches("docker-pullable://");
    match (reference(name), reference(pulled)) {
        (Some(asked), Some(got))
            if got.digest().is_some()
                && (asked.registry(), asked.repository()) == (got.registry(), got.repository()) =>
        {
            pulled.into()
        }
        _ => name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pulled_image_is_pinned_and_a_loaded_one_keeps_its_name() {
        let sum = format!("sha256:{}", "a".repeat(64));
        let pulled = format!("docker.io/library/python@{sum}");
        assert_eq!(pin("python:3", &pulled), pulled);
        assert_eq!(pin("python:3", &format!("docker-pullable://{pulled}")), pulled);
        assert_eq!(pin("python:3", &sum), "python:3");
        assert_eq!(pin("python:3", &format!("docker.io/library/import-2026-01-01@{sum}")), "python:3");
        assert_eq!(digest(&pulled), sum);
    }

    #[test]
    fn an_answer_is_whole_or_refused() {
        let (uid, env) = parse("\x000\0PATH=/bin\0A=b=c\nd\0KUBERNETES_PORT=1\0HOME=/root\0end").unwrap();
        assert_eq!((uid, env), (0, [("A".into(), "b=c\nd".into()), ("PATH".into(), "/bin".into())].into()));
        assert!(parse("\x000\0PATH=/bin\0").unwrap_err().transient);
        assert_eq!(parse("gzip tar \x000\0end").unwrap_err().message, "it has no gzip, tar");
    }
}
