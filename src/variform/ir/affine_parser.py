"""Reading affine maps."""

from variform.ir.affine import AffineMap, IntegerSet, MapArgument, dims_in
from variform.ir.expressions import Expr, Size, ceildiv, terms_of
from variform.ir.lexer import Lexer

# Products of sums are multiplied out, so a short text could ask for a huge polynomial.
_LONGEST_PRODUCT = 2000


def parse_affine_map(lexer: Lexer) -> AffineMap:
    """`(d0, d1)[s0] -> (d0 + s0, d1)`."""
    parser = _ExpressionParser(lexer)
    lexer.expect("->")
    results = lexer.listed("(", parser.sum, ")")
    return AffineMap(len(parser.dims), tuple(results), len(parser.symbols))


def parse_integer_set(lexer: Lexer) -> IntegerSet:
    """`(d0)[s0] : (d0 >= s0, d0 mod 2 == 0)`."""
    parser = _ExpressionParser(lexer)
    lexer.expect(":")
    constraints = lexer.listed("(", parser.constraint, ")")
    return IntegerSet(len(parser.dims), tuple(constraints), len(parser.symbols))


class _ExpressionParser:
    """Starts by reading the names of the dimensions and symbols."""

    def __init__(self, lexer: Lexer) -> None:
        self.lexer = lexer
        self.dims = lexer.listed("(", lexer.keyword, ")")
        self.symbols = lexer.listed("[", lexer.keyword, "]") if lexer.token == "[" else []
        self.names: dict[str, Size] = {}
        for kind, declared in (("d", self.dims), ("s", self.symbols)):
            for position, name in enumerate(declared):
                if name in self.names:
                    lexer.fail(f"redefinition of identifier '{name}'")
                self.names[name] = Expr.of(MapArgument(kind, position))

    def constraint(self) -> tuple[Size, str]:
        lhs = self.sum()
        if self.lexer.token not in (">", "<", "="):
            self.lexer.expected("'>=', '<=' or '=='")
        relation = self.lexer.advance()
        self.lexer.expect("=")
        difference = self._bounded((lhs - self.sum()) * (-1 if relation == "<" else 1))
        return difference, "==" if relation == "=" else ">="

    def sum(self) -> Size:
        total = self._product()
        while self.lexer.token in ("+", "-"):
            total = total + (1 if self.lexer.advance() == "+" else -1) * self._product()
        return self._bounded(total)

    def _product(self) -> Size:
        lexer, depth = self.lexer, self.lexer.depth
        lhs = self._operand()
        while lexer.token in ("*", "floordiv", "ceildiv", "mod"):
            position, operator = lexer.start, lexer.advance()
            lexer.descend()
            rhs = self._operand()
            if dims_in(rhs) and (operator != "*" or dims_in(lhs)):
                lexer.fail(f"non-affine expression: '{operator}' needs a constant", position)
            if len(terms_of(lhs)) * len(terms_of(rhs)) > _LONGEST_PRODUCT:
                lexer.fail("affine expression is too large", position)
            if operator == "*":
                lhs = lhs * rhs
            elif isinstance(rhs, int) and rhs <= 0:
                lexer.fail(f"'{operator}' needs a positive divisor", position)
            elif operator == "ceildiv":
                lhs = ceildiv(lhs, rhs)
            else:
                lhs = lhs % rhs if operator == "mod" else lhs // rhs
            self._bounded(lhs)
        lexer.depth = depth
        return lhs

    def _bounded(self, size: Size) -> Size:
        too_long = len(str(size)) > 10 * _LONGEST_PRODUCT
        if too_long or any(abs(value) >= 2**63 for value in terms_of(size).values()):
            self.lexer.fail("affine expression is too large")
        return size

    def _operand(self) -> Size:
        lexer = self.lexer
        if lexer.token in ("(", "-"):
            lexer.descend()
            if lexer.advance() == "-":
                inner = -self._operand()
            else:
                inner = self.sum()
                lexer.expect(")")
            lexer.depth -= 1
            return inner
        if lexer.at_number:
            return lexer.int64()
        if not lexer.at_keyword:
            lexer.expected("affine expression")
        if lexer.token not in self.names:
            lexer.fail("use of undeclared identifier")
        return self.names[lexer.advance()]
