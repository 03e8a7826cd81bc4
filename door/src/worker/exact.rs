//! Keeps arithmetic from being silently wrong. DataFusion lets whole numbers wrap round, cuts
//! quotients short, and takes `price * 1.1` for floats.

use datafusion::arrow::array::{ArrayRef, AsArray, Datum, Float64Array};
use datafusion::arrow::compute::kernels::numeric::{add, div, mul, sub};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawWindowExpr};
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::engine::Result;

/// Whole numbers are added up in the first, which no file is likely to have, and that gives the second.
const WIDE: DataType = DataType::Decimal128(27, 0);
const WIDE_SUM: DataType = DataType::Decimal128(37, 0);
/// That a float keeps as they were written.
const MOST_DIGITS: usize = 15;

#[derive(Debug)]
pub struct Exact;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Step {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// Before and after `sum`.
    Widen,
    Narrow,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function(Step, Signature);

impl ExprPlanner for Exact {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let (Ok(left), Ok(right)) = (raw.left.get_type(schema), raw.right.get_type(schema)) else {
            return Ok(PlannerResult::Original(raw));
        };
        let are_whole = left.is_integer() && right.is_integer();
        let step = match raw.op {
            BinaryOperator::Plus if are_whole => Step::Add,
            BinaryOperator::Minus if are_whole => Step::Subtract,
            BinaryOperator::Multiply if are_whole => Step::Multiply,
            BinaryOperator::Divide if left.is_numeric() && right.is_numeric() => Step::Divide,
            _ => {
                if left.is_decimal() {
                    to_decimal(&mut raw.right);
                } else if right.is_decimal() {
                    to_decimal(&mut raw.left);
                }
                return Ok(PlannerResult::Original(raw));
            }
        };
        Ok(PlannerResult::Planned(step.on(vec![raw.left, raw.right])))
    }

    fn plan_aggregate(&self, raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        if raw.func.name() != "sum" || raw.args.len() != 1 {
            return Ok(PlannerResult::Original(raw));
        }
        let RawAggregateExpr { func, args, distinct, filter, order_by, null_treatment } = raw;
        let args = vec![Step::Widen.on(args)];
        let sum =
            AggregateFunction::new_udf(func, args, distinct, filter, order_by, null_treatment);
        Ok(PlannerResult::Planned(Step::Narrow.on(vec![Expr::AggregateFunction(sum)])))
    }

    fn plan_window(&self, raw: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        if raw.func_def.name() != "sum" || raw.args.len() != 1 {
            return Ok(PlannerResult::Original(raw));
        }
        let RawWindowExpr {
            func_def,
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        } = raw;
        let args = vec![Step::Widen.on(args)];
        let params = WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        };
        Ok(PlannerResult::Planned(
            Step::Narrow.on(vec![WindowFunction { fun: func_def, params }.into()]),
        ))
    }
}

fn to_decimal(literal: &mut Expr) {
    let Expr::Literal(value @ ScalarValue::Float64(Some(_)), _) = literal else { return };
    let text = value.to_string();
    let places = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    if let Ok(digits) = text.replace('.', "").parse()
        && text.len() <= MOST_DIGITS
    {
        *value = ScalarValue::Decimal128(Some(digits), text.len() as u8, places as i8);
    }
}

impl Step {
    fn on(self, arguments: Vec<Expr>) -> Expr {
        let signature = Signature::any(arguments.len(), Volatility::Immutable);
        ScalarUDF::from(Function(self, signature)).call(arguments)
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        match self.0 {
            Step::Add => "+",
            Step::Subtract => "-",
            Step::Multiply => "*",
            Step::Divide => "/",
            Step::Widen => "widen",
            Step::Narrow => "narrow",
        }
    }

    /// As it was written, for the name of its column.
    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let names = Vec::from_iter(arguments.iter().map(|own| own.schema_name().to_string()));
        Ok(match &names[..] {
            [left, right] => format!("({left} {} {right})", self.name()),
            _ => names.concat(),
        })
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, kinds: &[DataType]) -> Result<DataType> {
        Ok(match (self.0, kinds) {
            (Step::Widen, [kind]) if kind.is_integer() || kind.is_null() => WIDE,
            (Step::Widen, [kind]) => kind.clone(),
            (Step::Narrow, [kind]) if *kind != WIDE_SUM => kind.clone(),
            (Step::Divide, _) => DataType::Float64,
            _ => DataType::Int64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let argument = |position: usize| call.args[position].cast_to(call.return_type(), None);
        let checked = match self.0 {
            Step::Widen | Step::Narrow => return argument(0),
            Step::Add => add,
            Step::Subtract => sub,
            Step::Multiply => mul,
            Step::Divide => divide,
        };
        apply(&argument(0)?, &argument(1)?, checked)
    }
}

/// Infinity would be shown as null, and compare as a number.
fn divide(left: &dyn Datum, right: &dyn Datum) -> std::result::Result<ArrayRef, ArrowError> {
    let quotients = div(left, right)?;
    let (divisors, is_one) = right.get();
    let divisors: &Float64Array = divisors.as_primitive::<Float64Type>();
    let is_by_zero =
        |row| quotients.is_valid(row) && divisors.value(if is_one { 0 } else { row }) == 0.0;
    if (0..quotients.len()).any(is_by_zero) { Err(ArrowError::DivideByZero) } else { Ok(quotients) }
}
