//! Python's grammar, and what steers its checkers.

use tree_sitter::Node;

use super::Python;
use crate::stack::checkers::Checker;
use crate::stack::language::{Language, name_of, nodes};

const CHECKERS: &[Checker] = &[
    Checker {
        names: "mypy",
        files: "mypy.ini .mypy.ini",
        keys: &[("pyproject.toml", "tool/mypy"), ("setup.cfg", "mypy")],
    },
    Checker {
        names: "pyright basedpyright",
        files: "pyrightconfig.json",
        keys: &[("pyproject.toml", "tool/pyright"), ("pyproject.toml", "tool/basedpyright")],
    },
    Checker { names: "ty", files: "ty.toml", keys: &[("pyproject.toml", "tool/ty")] },
    Checker {
        names: "ruff",
        files: "ruff.toml .ruff.toml .ignore .gitignore",
        keys: &[("pyproject.toml", "tool/ruff")],
    },
    Checker {
        names: "flake8 pycodestyle",
        files: ".flake8 .pycodestyle",
        keys: &[
            ("pyproject.toml", "tool/flake8"),
            ("setup.cfg", "flake8"),
            ("tox.ini", "flake8"),
            ("setup.cfg", "pycodestyle"),
        ],
    },
    Checker {
        names: "pylint",
        files: "pylintrc .pylintrc",
        keys: &[("pyproject.toml", "tool/pylint"), ("setup.cfg", "pylint")],
    },
    Checker { names: "black", files: ".gitignore", keys: &[("pyproject.toml", "tool/black")] },
    Checker {
        names: "isort",
        files: ".isort.cfg",
        keys: &[("pyproject.toml", "tool/isort"), ("setup.cfg", "isort")],
    },
    Checker { names: "bandit", files: ".bandit", keys: &[("pyproject.toml", "tool/bandit")] },
    Checker { names: "pre-commit", files: ".pre-commit-config.", keys: &[] },
];

impl Language for Python {
    fn grammar(&self, extension: &str) -> Option<tree_sitter::Language> {
        Some(
            match extension {
                "py" | "pyi" => tree_sitter_python::LANGUAGE,
                _ => return None,
            }
            .into(),
        )
    }

    fn dependency_files(&self) -> &'static str {
        "requirements pyproject.toml setup.py setup.cfg Pipfile"
    }

    fn checkers(&self) -> &'static [Checker] {
        CHECKERS
    }

    fn suppressions(&self) -> &'static [&'static str] {
        &[
            "type: ignore",
            "no_type_check",
            "noqa",
            "no cover",
            "no branch",
            "pylint:",
            "mypy:",
            "pyright:",
            "ty: ignore",
            "pyre-ignore",
            "nosec",
            "fmt: off",
            "fmt: skip",
            "isort:",
        ]
    }

    fn test_name<'a>(&self, node: Node, text: &'a str) -> Option<&'a str> {
        name_of(node, text).filter(|name| node.kind() == "function_definition" && name.starts_with("test"))
    }

    /// Settings and test files may run them too, so no command need say so.
    fn doctest_rows(&self, root: Node, text: &str, _: &dyn Fn(&str) -> bool) -> Vec<usize> {
        let mut rows = Vec::new();
        for docstring in nodes(root).filter(|node| is_docstring(*node)) {
            let mut in_example = false;
            for (row, line) in (docstring.start_position().row..).zip(text[docstring.byte_range()].lines()) {
                let line = line.trim().trim_matches(['"', '\'']);
                in_example = line.starts_with(">>>") || (in_example && !line.is_empty());
                rows.extend(in_example.then_some(row));
            }
        }
        rows
    }

    fn is_comment(&self, node: Node, _: &str) -> bool {
        node.kind() == "comment" || is_docstring(node)
    }
}

fn is_docstring(node: Node) -> bool {
    node.kind() == "expression_statement"
        && node.child_count() == 1
        && node.child(0).is_some_and(|it| it.kind() == "string")
}
