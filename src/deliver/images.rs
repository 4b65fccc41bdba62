//! Which images a page shows, and whether some bytes are an image.

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use indexmap::IndexSet;
use url::Url;

fn tokens(markup: &[u8]) -> impl Iterator<Item = Token> {
    let mut emitter = DefaultEmitter::default();
    // Or the text of scripts would be read as tags.
    emitter.naively_switch_states(true);
    Tokenizer::new_with_emitter(markup, emitter).flatten()
}

fn attribute(tag: &StartTag<()>, name: &str) -> Option<String> {
    let value = String::from_utf8_lossy(tag.attributes.get(name.as_bytes())?);
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Each image once, in the page's order. An `Err` holds an address that is no URL.
pub fn images_on(html: &[u8], page: &Url) -> IndexSet<Result<Url, String>> {
    let (mut base, mut addresses, mut templates) = (None, Vec::new(), 0_usize);
    for token in tokens(html) {
        let tag = match token {
            Token::StartTag(tag) => tag,
            Token::EndTag(tag) if tag.name == b"template" => {
                templates = templates.saturating_sub(1);
                continue;
            }
            _ => continue,
        };
        let (single, lists): (&[&str], &[&str]) = match tag.name.as_slice() {
            b"template" => {
                templates += 1;
                continue;
            }
            _ if templates > 0 => continue,
            b"base" => {
                base = base.or_else(|| page.join(&attribute(&tag, "href")?).ok());
                continue;
            }
            // A lazy loader's `src` is a placeholder, and need not be an image.
            b"img" if attribute(&tag, "data-src").is_some() => (&["data-src"], &["data-srcset"]),
            b"img" => (&["src"], &["srcset", "data-srcset"]),
            b"source" => (&[], &["srcset", "data-srcset"]),
            b"video" => (&["poster"], &[]),
            b"image" => (&["href", "xlink:href"], &[]),
            b"meta" if is_preview(&tag) => (&["content"], &[]),
            _ => continue,
        };
        addresses.extend(single.iter().filter_map(|name| attribute(&tag, name)));
        for list in lists.iter().filter_map(|name| attribute(&tag, name)) {
            addresses.extend(srcset(&list).map(String::from));
        }
    }
    let base = base.as_ref().unwrap_or(page);
    let resolve = |address: String| {
        let mut url = base.join(&address).map_err(|_| address)?;
        url.set_fragment(None);
        Ok(url)
    };
    addresses.into_iter().filter(|address| !address.starts_with('#')).map(resolve).collect()
}

fn is_preview(meta: &StartTag<()>) -> bool {
    let names = ["og:image", "og:image:url", "og:image:secure_url", "twitter:image", "twitter:image:src"];
    let mut given = ["property", "name"].into_iter().filter_map(|key| attribute(meta, key));
    given.any(|name| names.contains(&name.to_ascii_lowercase().as_str()))
}

/// A URL here may hold commas: only a blank ends it, and a comma ends what follows that.
fn srcset(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| c == ',' || c.is_ascii_whitespace());
        let (url, after) = rest.split_once(|c: char| c.is_ascii_whitespace()).unwrap_or((rest, ""));
        rest = if url.ends_with(',') { after } else { after.split_once(',').map_or("", |(_, next)| next) };
        Some(url.trim_end_matches(',')).filter(|url| !url.is_empty())
    })
}

/// Completes "the image …", unless the bytes are one.
pub fn flaw(bytes: &[u8]) -> Option<String> {
    if imagesize::blob_size(bytes).is_ok_and(|size| size.width > 0 && size.height > 0) {
        return is_cut_short(bytes).then(|| format!("is cut short at {} bytes", bytes.len()));
    }
    let first_tag = tokens(bytes).find_map(|token| match token {
        Token::StartTag(tag) => Some(tag.name),
        _ => None,
    });
    let is_markup = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes).trim_ascii_start().starts_with(b"<");
    match first_tag {
        Some(name) if is_markup && (name == b"svg" || name.ends_with(b":svg")) => None,
        Some(_) if is_markup => Some("is an HTML or XML page, not an image".into()),
        _ if bytes.is_empty() => Some("is empty".into()),
        _ if bytes.starts_with(b"version https://git-lfs") => {
            Some("is a Git LFS pointer, not an image".into())
        }
        _ => Some(format!("is not an image ({} bytes)", bytes.len())),
    }
}

/// For the formats that say where they end.
fn is_cut_short(bytes: &[u8]) -> bool {
    match bytes {
        [b'R', b'I', b'F', b'F', a, b, c, d, rest @ ..] => {
            rest.len() < u32::from_le_bytes([*a, *b, *c, *d]) as usize
        }
        [0x89, b'P', b'N', b'G', rest @ ..] => memchr::memmem::rfind(rest, b"IEND").is_none(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_showing_an_image_is_found() {
        let rows: &[(&str, &[&str])] = &[
            (
                r#"<IMG SRC=a.png><img src=" ../b.png#x "><img src='a.png'>"#,
                &["/blog/post/a.png", "/blog/b.png"],
            ),
            (
                r#"<img src="/a?w=1&amp;h=2"><img src="//site.test/한.png">"#,
                &["/a?w=1&h=2", "/%ED%95%9C.png"],
            ),
            (r#"<img srcset="/w_1,h_2/a 1x,/b 2x, /c, /d">"#, &["/w_1,h_2/a", "/b", "/c", "/d"]),
            (r#"<picture><source srcset="/a.webp"><img src="/a.jpg"></picture>"#, &["/a.webp", "/a.jpg"]),
            (r#"<video poster="/a.jpg"><source src="/film.mp4"></video>"#, &["/a.jpg"]),
            (
                r#"<meta property="og:image" content="/a"><meta property="og:image:width" content="9">"#,
                &["/a"],
            ),
            (r#"<img src="a.png"><base href="/assets/"><base href="/other/">"#, &["/assets/a.png"]),
            (r#"<img src="data:," data-src="/late.png">"#, &["/late.png"]),
            (r#"<img src="data:image/gif;base64,R0lG">"#, &["data:image/gif;base64,R0lG"]),
            (r#"<!-- <img src=a> --><script>"<img src=b>"</script><pre>&lt;img src=c></pre>"#, &[]),
            (r##"<template><img src="{{a}}"></template><img src=""><img src="#"><img src=/b>"##, &["/b"]),
        ];
        let page = Url::parse("http://site.test/blog/post/").unwrap();
        for (html, expected) in rows {
            let found = images_on(html.as_bytes(), &page).into_iter();
            let found: Vec<_> =
                found.map(|url| url.unwrap().as_str().replace("http://site.test", "")).collect();
            assert_eq!(found, *expected, "{html}");
        }
    }

    #[test]
    fn an_image_is_judged_by_its_bytes() {
        let webp = b"RIFF\x1a\0\0\0WEBPVP8L\x0d\0\0\0\x2f\0\0\0\x10\x07\x10\x11\x11\x88\x88\xfe\x07\0";
        let rows: &[(&[u8], Option<&str>)] = &[
            (webp, None),
            (b"GIF89a\x01\0\x01\0\0\0\0;", None),
            (b"\xef\xbb\xbf<?xml version='1.0'?>\n<!-- logo --><!DOCTYPE svg><svg></svg>", None),
            (&webp[..28], Some("is cut short at 28 bytes")),
            (b"<!doctype html><html><svg></svg>Not found", Some("is an HTML or XML page, not an image")),
            (b"Not found: <svg>", Some("is not an image (16 bytes)")),
            (b"version https://git-lfs.github.com/spec/v1\n", Some("is a Git LFS pointer, not an image")),
            (b"", Some("is empty")),
        ];
        for (bytes, expected) in rows {
            assert_eq!(flaw(bytes).as_deref(), *expected, "{}", bytes.escape_ascii());
        }
    }
}
