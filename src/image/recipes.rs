//! The recipes of `images/`, carried in the executable so that an installed program can build them.

/// Images named so are built locally, and never pulled.
pub const NAMESPACE: &str = "veridiff/";

pub struct Recipe {
    pub name: &'static str,
    pub dockerfile: &'static str,
}

/// The first is the one that the others start from.
pub static RECIPES: [Recipe; 4] = [
    Recipe { name: "base", dockerfile: include_str!("../../images/base/Dockerfile") },
    Recipe { name: "python", dockerfile: include_str!("../../images/python/Dockerfile") },
    Recipe { name: "node", dockerfile: include_str!("../../images/node/Dockerfile") },
    Recipe { name: "rust", dockerfile: include_str!("../../images/rust/Dockerfile") },
];

impl Recipe {
    pub fn image(&self) -> String {
        format!("{NAMESPACE}{}", self.name)
    }

    /// The recipe's opening comment.
    pub fn summary(&self) -> &str {
        self.dockerfile.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}

/// The recipe that makes the image of this name.
pub fn behind(image: &str) -> Option<&'static Recipe> {
    let repository = image.split([':', '@']).next();
    RECIPES.iter().find(|recipe| repository == Some(&recipe.image()))
}
