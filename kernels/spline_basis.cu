// The B-splines that are not zero at each point of a unit cube, and the control points that they belong to.
//
// Spline s of a point is a product over the axes, on each of which a digit of s in base degree + 1 names the piece.
// A thread takes one spline of one point, or for the gradient one coordinate. Deterministic.
//
// Parameters: scalar_t (float or double).
#include "threads.cuh"

struct SplineArgs {
  const scalar_t* points;  // (count, dims)
  const i64* sizes;        // (dims,): control points on each axis
  const u8* is_open;       // (dims,)
  i64 count, dims, degree, splines;
  scalar_t* basis;  // (count, splines), or its gradient
  i64* controls;    // (count, splines)
  scalar_t* point_gradient;
};

struct Piece {
  scalar_t value, slope;
};

// The polynomials of a uniform B-spline, at t in [0, 1). The later ones mirror the earlier.
DEVICE Piece piece_of(int degree, int number, scalar_t t) {
  const bool is_mirrored = 2 * number < degree;
  const scalar_t x = is_mirrored ? 1 - t : t, sign = is_mirrored ? -1 : 1;
  const bool is_outer = number == 0 || number == degree;
  if (degree == 1) return {x, sign};
  if (degree == 2) return is_outer ? Piece{x * x / 2, sign * x} : Piece{x * (1 - x) + (scalar_t)0.5, 1 - 2 * x};
  if (is_outer) return {x * x * x / 6, sign * x * x / 2};
  return {(1 + 3 * x * (1 + x * (1 - x))) / 6, sign * (1 + x * (2 - 3 * x)) / 2};
}

// Where a coordinate lies among the knots of its axis.
struct Place {
  scalar_t intervals, knot, fraction;

  DEVICE Place(const SplineArgs& args, i64 point, int axis) {
    intervals = (scalar_t)(args.sizes[axis] - (args.is_open[axis] ? args.degree : 0));
    const scalar_t scaled = product(args.points[point * args.dims + axis], intervals);
    knot = floor(scaled), fraction = scaled - knot;
  }
};

KERNEL spline_basis(SplineArgs args) {
  const int degree = (int)args.degree;
  FOR_EACH(i, args.count * args.splines) {
    const i64 point = quotient(i, args.splines);
    i64 control = 0, stride = 1;
    scalar_t value = 1;
    for (int axis = 0, digits = (int)(i - point * args.splines); axis < args.dims; ++axis, digits /= degree + 1) {
      const Place place(args, point, axis);
      const int number = digits % (degree + 1), size = greater((int)args.sizes[axis], 1);
      const int knot = place.knot > -0x1p30f && place.knot < 0x1p30f ? (int)place.knot : 0;
      const int wrapped = (knot + number) % size;
      control += (wrapped < 0 ? wrapped + size : wrapped) * stride, stride *= size;
      value *= piece_of(degree, number, place.fraction).value;
    }
    args.basis[i] = value, args.controls[i] = control;
  }
}

KERNEL spline_gradient(SplineArgs args) {
  const int degree = (int)args.degree;
  FOR_EACH(i, args.count * args.dims) {
    const i64 point = quotient(i, args.dims), mine = i - point * args.dims;
    scalar_t sum = 0;
    for (int spline = 0; spline < args.splines; ++spline) {
      scalar_t term = args.basis[point * args.splines + spline];
      for (int axis = 0, digits = spline; axis < args.dims; ++axis, digits /= degree + 1) {
        const Place place(args, point, axis);
        const Piece piece = piece_of(degree, digits % (degree + 1), place.fraction);
        term *= axis == mine ? piece.slope * place.intervals : piece.value;
      }
      sum += term;
    }
    args.point_gradient[i] = sum;
  }
}
