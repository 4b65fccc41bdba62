//! What a task asks of its sandboxes beyond an image, a tree and `env`.

use super::services::Service;
use super::{Engine, EngineKind, Spec, paths, tools};
use crate::cache::Cache;
use crate::error::{Context, Problem, Result};
use crate::event::Events;
use crate::image::Start;
use crate::manifest::{self, Command, Platform, Task};

impl Spec {
    /// Call it once the rest of the task is in place, and before `setup`.
    pub async fn provide(
        &mut self,
        task: &Task,
        engine: &dyn Engine,
        cache: &Cache,
        events: &Events,
    ) -> Result<()> {
        if let Some(folder) = &task.start_in
            && !tokio::fs::metadata(self.tree.join(folder)).await.is_ok_and(|it| it.is_dir())
        {
            return Err(Problem::new(format!("the clone has no folder {folder} to start in"))
                .help("`start_in` is relative to the top of `repo`, and must be in the commit"));
        }
        self.setup_env.clone_from(&task.setup_env);
        self.user.clone_from(&task.user);
        self.privileged &= task.user.is_none();
        if !task.tools.is_empty() {
            tools::add(self, task, events).await?;
        }
        self.lifetime += task.services.iter().map(|service| service.timeout).sum();
        for service in &task.services {
            let resolved = self.resolve(service, task.platform, engine, cache).await;
            self.services.push(resolved.context(|| format!("the service `{}`", service.name))?);
        }
        Ok(())
    }

    async fn resolve(
        &mut self,
        given: &manifest::Service,
        platform: Option<Platform>,
        engine: &dyn Engine,
        cache: &Cache,
    ) -> Result<Service> {
        let mut service = Service {
            name: given.name.clone(),
            argv: given.run.as_ref().map(Command::argv).unwrap_or_default(),
            ready: given.ready.as_ref().map(Command::argv),
            port: given.port,
            env: self.read_env(&given.env)?,
            user: given.user.clone(),
            folder: Service::own_folder(&given.name),
            timeout: given.timeout,
            apart: None,
        };
        let Some(source) = &given.image else { return Ok(service) };
        let image = engine.image_for(source, platform).await?;
        let start = match Start::of_source(cache, &image.source, true).await {
            Ok(start) => start.unwrap_or_default(),
            // Only the cluster may be able to reach the image.
            Err(_) if given.run.is_some() => Start::default(),
            Err(problem) => return Err(problem.help("give the service a `run` command")),
        };
        if given.run.is_none() {
            service.argv = start.argv;
        }
        if service.argv.is_empty() {
            return Err(Problem::new("its image has no command").help("give the service one in `run`"));
        }
        service.folder = if start.workdir.is_empty() { "/".into() } else { start.workdir };
        service.user = service.user.or(Some(start.user).filter(|user| !user.is_empty()));
        // There an image's files have one owner, and an entry point must not try to hand them to another.
        if engine.kind() == EngineKind::Embedded {
            service.user.get_or_insert("service".into());
        }
        let empty = cache.entry("empty", "folder", async |_| Ok(())).await?;
        service.apart = Some(Box::new(Spec {
            services: vec![service.clone()],
            is_for_a_service: true,
            privileged: true,
            secrets: self.secrets.clone(),
            ..Spec::new(image, empty, paths::EMPTY)
        }));
        Ok(service)
    }
}
