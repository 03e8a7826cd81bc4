//! Removes the hidden columns from a Parquet file's footer.
//!
//! The engine knows a file only through the rewritten footer. So it gets neither the names of the
//! hidden columns, nor their statistics, nor the offsets of their bytes.

use std::sync::Arc;

use datafusion::parquet::basic::{ConvertedType, LogicalType};
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::rules::HiddenColumns;

pub struct Footer {
    pub metadata: Arc<ParquetMetaData>,
    /// Tells the agent of columns that were left out for their type, or that are read only in part.
    pub notes: Vec<String>,
}

/// Walks a schema, and builds a copy without the hidden fields.
struct Pruner<'a> {
    hidden: &'a HiddenColumns,
    /// The names from the top-level column down to the current field.
    path: Vec<&'a str>,
    /// Whether each leaf so far is kept. A row group has one column chunk for each leaf, in order.
    is_leaf_kept: Vec<bool>,
    notes: Vec<String>,
}

/// Parquet stores a list as three nested fields, as in `tags.list.element`. Only the first has a
/// name that a person has chosen, so the other two do not count when a hidden name is matched.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Named,
    Repeated,
    Element,
}

pub fn without_hidden(original: &ParquetMetaData, hidden: &HiddenColumns) -> Result<Footer> {
    let file = original.file_metadata();
    let mut pruner =
        Pruner { hidden, path: Vec::new(), is_leaf_kept: Vec::new(), notes: Vec::new() };
    let fields = pruner.prune_children(file.schema(), Level::Named);
    let root = Type::GroupType { basic_info: file.schema().get_basic_info().clone(), fields };
    let schema = Arc::new(SchemaDescriptor::new(root.into()));

    let row_groups = original.row_groups().iter().map(|group| {
        let chunks = pruner.kept(group.columns());
        let size =
            chunks.iter().map(|chunk| chunk.uncompressed_size()).fold(0, i64::saturating_add);
        let builder = RowGroupMetaData::builder(schema.clone()).set_num_rows(group.num_rows());
        builder.set_total_byte_size(size).set_column_metadata(chunks).build()
    });
    let row_groups = row_groups.collect::<Result<_>>()?;
    let orders = file.column_orders().map(|orders| pruner.kept(orders));
    let writer = file.created_by().map(Into::into);
    // The key-value metadata is dropped, because Arrow and pandas repeat the whole schema there.
    let file = FileMetaData::new(file.version(), file.num_rows(), writer, None, schema, orders);
    Ok(Footer { metadata: ParquetMetaData::new(file, row_groups).into(), notes: pruner.notes })
}

impl<'a> Pruner<'a> {
    fn prune_children(&mut self, group: &'a Type, level: Level) -> Vec<TypePtr> {
        group.get_fields().iter().filter_map(|field| self.prune(field, level)).collect()
    }

    /// Returns what is left of a field, if anything.
    fn prune(&mut self, field: &'a TypePtr, level: Level) -> Option<TypePtr> {
        let depth = self.path.len();
        let is_named = match level {
            Level::Named => true,
            Level::Repeated => false,
            // In the older two-level lists, this field can have a real name.
            Level::Element => !["element", "item", "array_element"].contains(&field.name()),
        };
        if is_named {
            self.path.push(field.name());
        }
        let pruned = self.prune_at_path(field, level);
        self.path.truncate(depth);
        pruned
    }

    fn prune_at_path(&mut self, field: &'a TypePtr, level: Level) -> Option<TypePtr> {
        if self.hidden.hides(&self.path) {
            self.drop_leaves(field);
            return None;
        }
        if !self.hidden.is_empty() && has_names_in_data(field) {
            self.note("is left out, as no map, variant or JSON type is read with hide_columns");
            self.drop_leaves(field);
            return None;
        }
        if field.get_basic_info().converted_type() == ConvertedType::INTERVAL {
            self.note("is read without its months");
        }
        if field.is_primitive() {
            self.is_leaf_kept.push(true);
            return Some(field.clone());
        }
        let child_level = match level {
            _ if has_type(field, LogicalType::List, &[ConvertedType::LIST]) => Level::Repeated,
            Level::Repeated => Level::Element,
            _ => Level::Named,
        };
        let fields = self.prune_children(field, child_level);
        let basic_info = field.get_basic_info().clone();
        (!fields.is_empty()).then(|| Arc::new(Type::GroupType { basic_info, fields }))
    }

    fn drop_leaves(&mut self, field: &Type) {
        if field.is_primitive() {
            self.is_leaf_kept.push(false);
        } else {
            field.get_fields().iter().for_each(|child| self.drop_leaves(child));
        }
    }

    fn note(&mut self, remark: &str) {
        self.notes.push(format!("{:?} {remark}", self.path.join(".")));
    }

    /// Takes a list with an item for each leaf, and returns the items of the leaves that are kept.
    fn kept<T: Clone>(&self, by_leaf: &[T]) -> Vec<T> {
        let pairs = by_leaf.iter().zip(&self.is_leaf_kept);
        pairs.filter(|(_, is_kept)| **is_kept).map(|(item, _)| item.clone()).collect()
    }
}

/// Whether a field is a map, a variant, JSON or BSON. The keys of such a field are in its data and
/// not in the schema, so a hidden name among them could not be removed here.
fn has_names_in_data(field: &Type) -> bool {
    has_type(field, LogicalType::Map, &[ConvertedType::MAP, ConvertedType::MAP_KEY_VALUE])
        || has_type(field, LogicalType::Json, &[ConvertedType::JSON])
        || has_type(field, LogicalType::Bson, &[ConvertedType::BSON])
        || is_variant(field)
}

/// A file may give a field's type as a logical type, or as one of the older converted types.
fn has_type(field: &Type, logical: LogicalType, converted: &[ConvertedType]) -> bool {
    let info = field.get_basic_info();
    info.logical_type_ref() == Some(&logical) || converted.contains(&info.converted_type())
}

/// Recognizes a variant by its children, so that this works whether or not the file marks it.
fn is_variant(field: &Type) -> bool {
    if !field.is_group() {
        return false;
    }
    let children_named =
        |name: &'static str| field.get_fields().iter().filter(move |child| child.name() == name);
    let is_raw = |child: &TypePtr| {
        child.is_primitive() && child.get_basic_info().converted_type() == ConvertedType::NONE
    };
    children_named("metadata").any(is_raw)
        && (children_named("value").any(is_raw) || children_named("typed_value").next().is_some())
}
