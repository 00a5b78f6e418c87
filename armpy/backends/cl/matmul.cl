// The product of two matrices that both vary. A work-item keeps a tile of PIXELS rows by VECTORS vectors of
// columns in registers.
//
// Parameters: PIXELS, VECTORS, WIDTH and GROUP. LEFT_TYPE and RIGHT_TYPE are the factors' types, and COMPUTE
// is the rendered epilogue.

#ifndef MATMUL_DECLARED
#define MATMUL_DECLARED

// Axis 0 is each view's rows, and the batch axes follow.
typedef struct {
  int batches, rows, columns, terms, tiles, blocks, axes, sizes[MOST_AXES];
} MatMulPlan;

#endif

KERNEL(0) {
  UNPACK(MatMulPlan);
  const uint item = group * GROUP + place_in_group, tile = item / plan->blocks, batch = tile / plan->tiles;
  if (batch >= plan->batches) return;
  const int first_row = tile % plan->tiles * PIXELS, first_column = item % plan->blocks * VECTORS * WIDTH;
  int start[VIEWS];
  FOR_EACH(v, VIEWS) start[v] = views[v].offset;
  LOCATE(start, batch, 1, plan->axes)

  int rows[PIXELS];
  floatN sums[PIXELS][VECTORS], totals[PIXELS][VECTORS];
  FOR_EACH(p, PIXELS) {
    rows[p] = start[1] + min(first_row + p, plan->rows - 1) * views[1].strides[0];
    FOR_EACH(v, VECTORS) sums[p][v] = 0;
  }
  EACH_TERM for (int i = 0; i < plan->terms; i++) {
    const int across = start[2] + i * views[2].strides[0] + first_column;
    floatN right[VECTORS];
    FOR_EACH(v, VECTORS) right[v] = SIZED(load_row_float)(buffer2, RIGHT_TYPE, across + v * WIDTH);
    FOR_EACH(p, PIXELS) {
      const floatN left = load_row_float(buffer1, LEFT_TYPE, rows[p] + i);
      FOR_EACH(v, VECTORS) sums[p][v] = MULTIPLY_ADD(left, right[v], sums[p][v]);
    }
  }
  // A loop that stays rolled must index a copy, or the sums could not live in registers.
  FOR_EACH(p, PIXELS) FOR_EACH(v, VECTORS) totals[p][v] = sums[p][v];

  EACH_OUTPUT for (int p = 0; p < PIXELS; p++) {
    EACH_OUTPUT for (int vector = 0; vector < VECTORS; vector++) {
      const int row = first_row + p, column = first_column + vector * WIDTH;
      const int lanes = min(WIDTH, plan->columns - column);
      if (row >= plan->rows || lanes <= 0) continue;
      int at[VIEWS];
      FOR_EACH(v, VIEWS) at[v] = start[v] + row * views[v].strides[0] + column * views[v].lane_stride;
      const floatN product = totals[p][vector];
      COMPUTE
    }
  }
}
