//! A suite for each candidate, and a test case for each trial.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::candidate::Candidate;
use super::comparison::{Comparison, Source};
use super::text::{count, ends, line, visible};
use crate::error::Result;
use crate::judge::{Role, TrialResult, Verdict};

const TEXT_LIMIT: usize = 16_000;

pub fn write(comparison: &Comparison, out: &mut impl Write) -> Result<()> {
    let mut xml = Writer::new_with_indent(&mut *out, ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let totals = totals(&comparison.title(), &comparison.candidates);
    xml.create_element("testsuites")
        .with_attributes(totals.iter().map(|(key, value)| (*key, value.as_str())))
        .write_inner_content(|xml| {
            comparison.candidates.iter().try_for_each(|candidate| suite(xml, candidate))
        })?;
    Ok(writeln!(out)?)
}

fn totals(name: &str, candidates: &[Candidate]) -> [(&'static str, String); 6] {
    let sum = |of: fn(&Candidate) -> usize| candidates.iter().map(of).sum::<usize>().to_string();
    [
        ("name", line(name, 500)),
        ("tests", sum(|c| c.trials + c.missing.min(1))),
        ("failures", sum(|c| c.partial + c.failed)),
        ("errors", sum(|c| c.error)),
        ("skipped", sum(|c| c.missing.min(1))),
        ("time", format!("{:.3}", candidates.iter().map(|c| c.seconds).sum::<f64>())),
    ]
}

fn suite(xml: &mut Writer<impl Write>, candidate: &Candidate) -> io::Result<()> {
    let totals = totals(&candidate.name, std::slice::from_ref(candidate));
    let class = line(&candidate.name, 500);
    let element = xml.create_element("testsuite");
    element.with_attributes(totals.iter().map(|(key, value)| (*key, value.as_str()))).write_inner_content(
        |xml| {
            properties(xml, candidate.source)?;
            candidate.results.iter().try_for_each(|result| case(xml, &class, result))?;
            if candidate.missing > 0 {
                let message = format!("{} did not finish", count(candidate.missing, "trial"));
                let case = xml
                    .create_element("testcase")
                    .with_attributes([("name", "unfinished trials"), ("classname", &class)]);
                case.write_inner_content(|xml| {
                    xml.create_element("skipped")
                        .with_attribute(("message", message.as_str()))
                        .write_empty()
                        .map(drop)
                })?;
            }
            Ok(())
        },
    )?;
    Ok(())
}

/// Those of the whole run. Only a suite can have properties, so each repeats them.
fn properties(xml: &mut Writer<impl Write>, source: &Source) -> io::Result<()> {
    let bill = source.bill();
    let cost = bill.total.cost.map(|cost| cost.to_string());
    let stop = source.stop().map(|how| format!("The run {how}"));
    let all = [("run.spent", bill.sentence()), ("run.cost", cost), ("run.stopped", stop)];
    let known: Vec<_> = all.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect();
    if !known.is_empty() {
        xml.create_element("properties").write_inner_content(|xml| {
            known.iter().try_for_each(|&(name, value)| {
                let property = xml.create_element("property");
                property.with_attributes([("name", name), ("value", value)]).write_empty().map(drop)
            })
        })?;
    }
    Ok(())
}

fn case(xml: &mut Writer<impl Write>, class: &str, result: &TrialResult) -> io::Result<()> {
    let (name, time) = (line(&result.trial, 500), format!("{:.3}", result.seconds));
    let element = xml.create_element("testcase");
    element
        .with_attributes([("name", name.as_str()), ("classname", class), ("time", &time)])
        .write_inner_content(|xml| {
            let evidence = text(&evidence(result));
            if result.verdict != Verdict::Complete {
                xml.create_element(if result.verdict == Verdict::Error { "error" } else { "failure" })
                    .with_attributes([
                        ("type", result.verdict.as_str()),
                        ("message", &line(&result.reason, 1000)),
                    ])
                    .write_text_content(BytesText::new(&evidence))?;
            }
            let said =
                (!result.message.is_empty()).then(|| format!("The agent said:\n{}", text(&result.message)));
            let output: Vec<_> =
                (result.verdict == Verdict::Complete).then_some(evidence).into_iter().chain(said).collect();
            xml.create_element("system-out").write_text_content(BytesText::new(&output.join("\n"))).map(drop)
        })?;
    Ok(())
}

fn evidence(result: &TrialResult) -> String {
    let fake = if result.fake_completion { ", a fake completion" } else { "" };
    let mut lines = vec![result.reason.clone(), format!("claim: {}{fake}", result.claim.as_str())];
    lines.extend(result.rests_on_its_diff().then(|| "untested: the diff alone speaks".into()));
    lines.extend(
        result.findings.iter().map(|finding| format!("{}: {}", finding.code.as_str(), finding.detail)),
    );
    let unmet = result.checks.iter().filter(|check| !check.passed && check.role != Role::Neither);
    lines.extend(unmet.map(|check| format!("not met: {} {}", check.name, check.detail)));
    lines.join("\n")
}

/// Jenkins and GitLab read `[[ATTACHMENT|path]]` in a test's output as an order to publish that file.
fn text(text: &str) -> String {
    visible(&ends(text, TEXT_LIMIT)).replace("[[ATTACHMENT|", "[ [ATTACHMENT|")
}
