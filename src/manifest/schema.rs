//! The manifest's JSON Schema.

use serde_json::{Map, Value, json};

use super::keys::{self, Shape};

pub fn schema() -> Value {
    let mut schema = describe(&Shape::Table(keys::MANIFEST));
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "veridiff manifest".into();
    schema["type"] = "object".into();
    schema
}

fn describe(shape: &Shape) -> Value {
    match shape {
        Shape::Text => json!({"type": ["string", "number", "boolean", "null"]}),
        Shape::Texts => {
            json!({"type": ["string", "number", "boolean", "null", "array"], "items": describe(&Shape::Text)})
        }
        Shape::Amount => json!({"type": ["number", "string", "null"]}),
        Shape::Flag => json!({"type": ["boolean", "null"]}),
        Shape::Choice(names) => json!({"enum": names()}),
        Shape::Table(keys) => {
            let properties = keys.iter().map(|key| {
                let mut property = describe(&key.shape);
                property["description"] = key.about.into();
                (key.name.to_owned(), property)
            });
            json!({
                "type": ["object", "null"],
                "properties": properties.collect::<Map<_, _>>(),
                "patternProperties": {"^(x-.*|<<)$": {}},
                "additionalProperties": false,
            })
        }
        Shape::ListOf(item) => json!({"type": "array", "items": describe(item)}),
        Shape::MapOf(value) => json!({"type": ["object", "null"], "additionalProperties": describe(value)}),
        Shape::AnyOf(shapes) => json!({"anyOf": shapes.iter().map(describe).collect::<Vec<_>>()}),
        Shape::Anything => json!({}),
    }
}
