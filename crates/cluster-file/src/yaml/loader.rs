//! Builds the tree from the parser's events, within the limits.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag, options};

use super::{Entry, Kind, Node, Scalar, stray_character, syntax};
use crate::limits::{MAX_ALIAS_BYTES, MAX_DEPTH};
use crate::problem::{Complaint, Problem, Span, quote};

/// An error ends the reading. Problems that leave the structure clear go to `problems`.
pub fn load(source: &str, problems: &mut Vec<Problem>) -> Result<Node, Problem> {
    let parser = Parser::new_from_str_with_options(source, options! { emit_comments: false });
    let mut loader = Loader {
        source,
        parser,
        problems,
        anchors: HashMap::new(),
        last_token: 0,
        size: 0,
        repeated: 0,
        deepest: 0,
    };
    loader.document()
}

struct Loader<'a> {
    source: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    problems: &'a mut Vec<Problem>,
    anchors: HashMap<usize, Anchored>,
    /// Where the last good token starts.
    last_token: usize,
    /// The size of the tree so far, with its aliases written out.
    size: usize,
    /// The part of `size` that comes from aliases.
    repeated: usize,
    /// The deepest level that the node being read has reached.
    deepest: usize,
}

/// An anchor's value with its measures, so that an alias is judged without being written out.
struct Anchored {
    node: Node,
    size: usize,
    height: usize,
}

impl<'a> Loader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Problem> {
        match self.parser.next_event() {
            None => Ok((Event::stream_end(), Span::point(self.last_token))),
            Some(Err(error)) => Err(syntax::explain(&error, self.source, self.last_token)),
            Some(Ok((event, span))) => {
                let range = span.byte_range().unwrap_or(self.last_token..self.last_token);
                self.last_token = range.start;
                Ok((event, Span { start: range.start, end: range.end }))
            }
        }
    }

    /// Empty documents, which a stray `---` makes, don't count.
    fn document(&mut self) -> Result<Node, Problem> {
        let mut document = None;
        loop {
            let (event, span) = self.next()?;
            if matches!(event, Event::StreamEnd { .. }) {
                let empty = Complaint::new("the file is empty", "Run `nodeyard init` to write a first one.");
                return document.ok_or(empty.at(Span::default()));
            }
            if !event.is_node() {
                continue;
            }
            let node = self.node(event, span, 0)?;
            if node.is_null() {
                continue;
            }
            if document.is_some() {
                let fix = "Keep one cluster in each file, or remove the `---` above this line.";
                self.problems.push(Complaint::new("a second YAML document starts here", fix).at(node.span));
            }
            document.get_or_insert(node);
        }
    }

    /// `depth` is the number of maps and lists around the node.
    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Node, Problem> {
        let anchor = event.anchor_id();
        let size_before = self.size;
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        let unknown_tag = event.tag().filter(|tag| tag.is_custom()).map(Tag::original);
        self.size += 1;

        let kind = match event {
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, span, depth)?,
            Event::SequenceStart { .. } => self.list(span, depth + 1)?,
            Event::MappingStart { .. } => self.map(span, depth + 1)?,
            Event::Scalar { value, style, tag, .. } => {
                let plain = matches!(style, ScalarStyle::Plain { .. })
                    && !tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                // The parser gives a left-out value the text `~`.
                let left_out = matches!(style, ScalarStyle::Plain { implicit: true, .. });
                self.size += value.len();
                Kind::Scalar(Scalar { text: if left_out { "".into() } else { value.into() }, plain })
            }
            _ => return Err(Complaint::new("a value is missing here", "Add it.").at(span)),
        };
        let mut node = Node { span, kind };
        if let Some(tag) = unknown_tag {
            let fix = "Remove it. If this is text that starts with `!`, put it in quotes.";
            self.problems.push(
                Complaint::new(format!("the YAML tag {} means nothing here", quote(&tag)), fix).at(span),
            );
            node.kind = Kind::Invalid;
        }
        if let Some(anchor) = anchor {
            let (size, height) = (self.size - size_before, self.deepest - depth);
            self.anchors.insert(anchor, Anchored { node: node.clone(), size, height });
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn text(&self, span: Span) -> &'a str {
        self.source.get(span.start..span.end).unwrap_or_default()
    }

    fn descend(&mut self, depth: usize, span: Span) -> Result<(), Problem> {
        self.deepest = self.deepest.max(depth);
        if depth > MAX_DEPTH { Err(syntax::too_deep().at(span)) } else { Ok(()) }
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<Kind, Problem> {
        let Some(Anchored { node, size, height }) = self.anchors.get(&anchor) else {
            let fix = "Move the alias out of the value that its anchor marks.";
            return Err(Complaint::new("this alias is inside the value that it repeats", fix).at(span));
        };
        let kind = node.kind.clone();
        self.size += size;
        self.repeated += size;
        self.descend(depth + height, span)?;
        if self.repeated > MAX_ALIAS_BYTES {
            let cause = format!("aliases repeat more than the limit of {} KiB", MAX_ALIAS_BYTES / 1024);
            return Err(Complaint::new(
                cause,
                "Use fewer aliases, above all inside values that have an anchor.",
            )
            .at(span));
        }
        Ok(kind)
    }

    /// The next node of the list or map being read, or `None` at its end.
    fn child(&mut self, depth: usize) -> Result<Option<Node>, Problem> {
        match self.next()? {
            (Event::SequenceEnd { .. } | Event::MappingEnd { .. }, _) => Ok(None),
            (event, span) => self.node(event, span, depth).map(Some),
        }
    }

    fn list(&mut self, span: Span, depth: usize) -> Result<Kind, Problem> {
        self.descend(depth, span)?;
        let mut items = Vec::new();
        while let Some(item) = self.child(depth)? {
            items.push(item);
        }
        Ok(Kind::List(items.into()))
    }

    fn map(&mut self, span: Span, depth: usize) -> Result<Kind, Problem> {
        self.descend(depth, span)?;
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(key) = self.child(depth)? {
            let Scalar { text, plain } = self.key(&key)?;
            let Some(mut value) = self.child(depth)? else { break };
            if value.is_null() {
                value.span = key.span;
            }
            if plain && &*text == "<<" {
                self.merge(&value, &mut merged)?;
            } else if seen.insert(Rc::clone(&text)) {
                entries.push(Entry { key: text, key_span: key.span, value });
            } else {
                let fix = "Keep one of the two. If this starts a new item of a list, put `- ` before it.";
                self.problems.push(
                    Complaint::new(format!("the key {} is given twice", quote(&text)), fix).at(key.span),
                );
            }
        }
        entries.extend(merged.into_iter().filter(|entry| seen.insert(Rc::clone(&entry.key))));
        Ok(Kind::Map(entries.into()))
    }

    fn key(&self, node: &Node) -> Result<Scalar, Problem> {
        let Kind::Scalar(scalar) = &node.kind else {
            let fix = "Write `key: value`. Put text that starts with `{` or `[` in quotes.";
            return Err(Complaint::new("a key must be plain text", fix).at(node.span));
        };
        // Such a character may stand for indentation or a list's dash, so the structure can't be trusted.
        match stray_character(self.text(node.span)).filter(|_| scalar.plain) {
            Some((offset, complaint)) => Err(complaint.at(Span::point(node.span.start + offset))),
            None => Ok(scalar.clone()),
        }
    }

    fn merge(&self, value: &Node, merged: &mut Vec<Entry>) -> Result<(), Problem> {
        let sources = if let Kind::List(items) = &value.kind { items } else { std::slice::from_ref(value) };
        for source in sources {
            let Kind::Map(entries) = &source.kind else {
                let fix = "Give it the alias of a map, as in `<<: *name`, or a list of them.";
                return Err(Complaint::new("`<<` merges only maps", fix).at(source.span));
            };
            merged.extend(entries.iter().cloned());
        }
        Ok(())
    }
}
