//! Pascal VOC XML, as LabelImg writes it. Coordinates are taken as they stand, and `difficult` boxes count like any.

use std::path::Path;

use roxmltree::{Document, Node, ParsingOptions};

use super::sample::{Row, Units};
use super::{Fault, Reader, limits, text};

pub fn parse(file: &Path, text: &str, reader: &mut Reader) -> Result<(Units, Vec<Row>), Fault> {
    let refused = |problem| Fault::error(file, None, problem);
    limits::check_xml(text).map_err(refused)?;
    // XML forbids anything before its declaration.
    let skipped = text.len() - text.trim_start().len();
    let mut line_at = text::line_counter(text);
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(&text[skipped..], options).map_err(|error| {
        Fault::error(file, line_at(skipped) - 1 + error.pos().row as usize, format_args!("not valid XML: {error}"))
    })?;
    limits::check_xml_depth(&document).map_err(refused)?;
    let root = document.root_element();
    if !is(root, "annotation") {
        let problem = format!("not Pascal VOC: it starts with <{}>, not <annotation>", root.tag_name().name());
        return Err(Fault::error(file, line_at(skipped + root.range().start), problem));
    }

    let objects = root.descendants().filter(|&node| is(node, "object"));
    limits::check_boxes(objects.clone()).map_err(refused)?;
    let mut rows = Vec::new();
    for object in objects {
        let line = line_at(skipped + object.range().start);
        let parsed = parse_object(object).and_then(|(name, bounds)| Ok((reader.names.find_or_push(&name)?, bounds)));
        match parsed {
            Ok((class, bounds)) => rows.push(Row { class, bounds, crowd: false, area: None, line }),
            Err(problem) => reader.faults.push(Fault::error(file, line, problem)),
        }
    }
    let side = |name| child(root, "size").and_then(|size| number(size, name)).ok();
    Ok((Units::pixels(side("width"), side("height")), rows))
}

fn parse_object(object: Node) -> Result<(String, [f64; 4]), String> {
    let (name, edges) = (content(child(object, "name")?), child(object, "bndbox")?);
    let edge = |name| number(edges, name);
    Ok((name, [edge("xmin")?, edge("ymin")?, edge("xmax")?, edge("ymax")?]))
}

fn is(node: Node, name: &str) -> bool {
    node.is_element() && node.tag_name().name().eq_ignore_ascii_case(name)
}

fn child<'a>(parent: Node<'a, 'a>, name: &str) -> Result<Node<'a, 'a>, String> {
    let found = parent.children().find(|&node| is(node, name));
    found.ok_or_else(|| format!("<{}> has no <{name}>", parent.tag_name().name()))
}

/// Comments may interrupt it.
fn content(element: Node) -> String {
    element.children().filter(Node::is_text).flat_map(|node| node.text()).collect()
}

fn number(parent: Node, name: &str) -> Result<f64, String> {
    text::number(&content(child(parent, name)?)).map_err(|problem| format!("in <{name}>, {problem}"))
}
