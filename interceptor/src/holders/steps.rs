//! How one reference reads in a path: `.name`, `['key']`, `[*]` or ` > function() local name`.

use super::graph::Edge;
use super::search::{Origin, Search, VisitId};
use crate::raw::cpython::{Object, Scope};

/// Any index or key.
pub const ANY: &[u8] = b"[*]";
/// A larger dict is a collection, whose keys are data and not names.
const MAX_NAMED_KEYS: usize = 16;
/// Each name is found by a search through all of them.
const MAX_NAMED_ATTRIBUTES: usize = 8192;
const MAX_NAME_BYTES: usize = 80;

#[derive(Default)]
pub struct Step {
    /// Empty for a reference that Python code does not see, such as that to an instance's dict.
    pub text: Vec<u8>,
    /// The `id` of the class whose instance has the reference.
    pub class: usize,
    pub leaves_traceback: bool,
}

pub fn local(scope: Scope, name: Object) -> Vec<u8> {
    [&scope.function_name()[..], b"() local ", &name.text().unwrap_or_default()].concat()
}

pub fn class_name(object: Option<Object>) -> Vec<u8> {
    object.map_or(&b"Tensor"[..], |object| object.class().name()).to_vec()
}

pub fn between(search: &Search, parent: VisitId, edge: Edge, child: VisitId) -> Step {
    let object = |id: VisitId| search.graph.object(search.visits[id as usize].vertex);
    let fixed = |text: &[u8]| Step { text: text.to_vec(), ..Step::default() };
    let (from, to) = match (edge, object(parent).zip(object(child))) {
        (Edge::Gradient, _) => return fixed(b".grad"),
        (Edge::Base, _) => return fixed(b"._base"),
        (Edge::Parameter, _) => return fixed(b".parameters()"),
        (Edge::Buffer, _) => return fixed(b".buffers()"),
        (Edge::Graph, _) | (_, None) => return Step::default(),
        (Edge::Plain | Edge::Submodule, Some(objects)) => objects,
    };
    let above = match search.visits[parent as usize].origin {
        Origin::From(above, _) => object(above),
        Origin::Root(_) => None,
    };
    let owner = above.filter(|it| it.existing_dict().is_some_and(|dict| dict.id() == from.id()));
    let text = match (edge, owner) {
        (Edge::Submodule, _) => {
            attribute(from.own_attribute("_modules").and_then(|it| key_of(it, to)))
        }
        (_, Some(_)) => attribute(key_of(from, to)),
        (_, None) => reference(above, from, to),
    };
    Step {
        text,
        class: owner.unwrap_or(from).class().id(),
        leaves_traceback: from.is_a("traceback"),
    }
}

/// `above` is what holds `from`.
fn reference(above: Option<Object>, from: Object, to: Object) -> Vec<u8> {
    let is_link = |object: Object| object.is_a("traceback") || object.is_a("frame");
    if from.existing_dict().is_some_and(|dict| dict.id() == to.id()) || from.is_a("cell") {
        return Vec::new();
    }
    if let Some(scope) = Scope::of(from)
        && let Some((name, _)) = scope.variables().find(|variable| variable.1 == to.id())
    {
        return [b" > ", &local(scope, name)[..]].concat();
    }
    if to.is_a("frame") || is_link(from) && is_link(to) {
        return Vec::new();
    }
    if let Some((name, _)) = from.inline_attributes().find(|it| it.1.id() == to.id()) {
        return attribute(Some(name));
    }
    if let Some(member) = from.member_holding(to) {
        return [b".", member].concat();
    }
    if let Some(name) = above.and_then(|function| function.closure_variable(from, to)) {
        return [b"[", &name.text().unwrap_or_default()[..], b"]"].concat();
    }
    if from.length().is_some_and(|count| count <= MAX_NAMED_KEYS)
        && let Some(key) = key_of(from, to).and_then(Object::text)
        && is_name(&key)
        && !key.iter().any(u8::is_ascii_digit)
    {
        return [b"['", &key[..], b"']"].concat();
    }
    let text: &[u8] = match () {
        _ if to.id() == from.class().id() => b".__class__",
        _ if from.is_exception() && to.is_a("traceback") => b".__traceback__",
        _ if from.is_exception() && to.is_exception() => b".__context__",
        _ if from.is_exception() && to.is_a("tuple") => b".args",
        _ if from.is_a("function") && to.is_a("tuple") => b".__defaults__",
        _ if from.is_a("numpy.ndarray") => b"",
        _ => ANY,
    };
    text.to_vec()
}

fn key_of<'g>(dict: Object<'g>, value: Object) -> Option<Object<'g>> {
    dict.length().filter(|&count| count <= MAX_NAMED_ATTRIBUTES)?;
    dict.items().find(|item| item.1.id() == value.id()).map(|item| item.0)
}

fn attribute(name: Option<Object>) -> Vec<u8> {
    match name.and_then(Object::text).filter(|name| is_name(name)) {
        Some(name) => [b".", &name[..]].concat(),
        None => ANY.to_vec(),
    }
}

fn is_name(text: &[u8]) -> bool {
    let is_letter = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii();
    text.first().is_some_and(|first| !first.is_ascii_digit())
        && text.len() <= MAX_NAME_BYTES
        && text.iter().all(is_letter)
}
