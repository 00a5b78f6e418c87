// A Loop of any rank: maps, copies, gathers, reductions, pooling and softmax.
//
// The outer axes are seen as rows of columns, and a work-item takes a patch of them. So are the inner axes,
// which it takes whole, or shares with the rest of a TEAM. The lanes of a vector lie along one kind of column.
//
// Parameters: WIDTH, GROUP, and TEAM, which is 1 or GROUP. COMPUTE is the rendered expression.

#ifndef LOOP_DECLARED
#define LOOP_DECLARED

// Axis 0 is the outer columns and axis 1 the inner ones. The inner rows follow, and then the outer rows.
typedef struct {
  int rows, patch_rows, patch_columns, patches_in_row, step;
  int inner_rows, inner_step, stored_rows, stored_columns;
  int first_outer_axis, axes, sizes[MOST_AXES];
} LoopPlan;

#define LANES_ARE_INNER (plan->inner_step > 1)

#define BEGIN_INNER(rows, columns) \
  ROLLED for (int inner_row = 0; inner_row < plan->rows; inner_row++) { \
    int line[VIEWS]; \
    FOR_EACH(v, VIEWS) line[v] = at[v]; \
    LOCATE(line, inner_row, 2, plan->first_outer_axis) \
    ROLLED for (uint i = member * plan->inner_step; i < plan->columns; i += TEAM * plan->inner_step) { \
      const int lanes = LANES_ARE_INNER ? min(WIDTH, plan->columns - (int)i) : outer_lanes; \
      int at[VIEWS]; \
      FOR_EACH(v, VIEWS) at[v] = line[v] + (int)i * views[v].strides[1];
#define BEGIN_REDUCTION BEGIN_INNER(inner_rows, sizes[1])
#define BEGIN_STORES BEGIN_INNER(stored_rows, stored_columns)
#define END_INNER }}

// Gives each lane the COMBINE of all lanes.
#define COMBINE_LANES(T, x, COMBINE) \
  if (LANES_ARE_INNER) { \
    UNROLLED for (int distinct = WIDTH; distinct > 1; distinct /= 2) { \
      const SIZED(T) a = (SIZED(T))(x.even, x.even), b = (SIZED(T))(x.odd, x.odd); \
      x = COMBINE; \
    } \
  }

// Gives each member the COMBINE of all members.
#define COMBINE_TEAM(T, x, COMBINE) { \
    local SIZED(T) *const shared = (local SIZED(T) *)scratch; \
    shared[member] = x; \
    barrier(CLK_LOCAL_MEM_FENCE); \
    for (int distance = TEAM / 2; distance > 0; distance /= 2) { \
      if (member < distance) { \
        const SIZED(T) a = shared[member], b = shared[member + distance]; \
        shared[member] = COMBINE; \
      } \
      barrier(CLK_LOCAL_MEM_FENCE); \
    } \
    x = shared[0]; \
    barrier(CLK_LOCAL_MEM_FENCE); \
  }

#endif

KERNEL(TEAM > 1 ? TEAM * 8 * WIDTH : 0) {
  UNPACK(LoopPlan);
#if TEAM > 1
  const int member = place_in_group, row = group / plan->patches_in_row;
  const int column = group % plan->patches_in_row * plan->step;
  {
#else
  const uint member = 0, patch = group * GROUP + place_in_group;
  const uint first_row = patch / plan->patches_in_row * plan->patch_rows;
  const uint first_column = patch % plan->patches_in_row * plan->patch_columns;
  const uint stop_row = min(first_row + plan->patch_rows, (uint)plan->rows);
  const uint stop_column = min(first_column + plan->patch_columns, (uint)plan->sizes[0]);
  ROLLED for (uint row = first_row; row < stop_row; row++) {
#endif
    int start[VIEWS];
    FOR_EACH(v, VIEWS) start[v] = views[v].offset;
    LOCATE(start, row, plan->first_outer_axis, plan->axes)
#if TEAM == 1
    ROLLED for (uint column = first_column; column < stop_column; column += plan->step)
#endif
    {
      const int outer_lanes = min(plan->step, plan->sizes[0] - (int)column), lanes = outer_lanes;
      int at[VIEWS];
      FOR_EACH(v, VIEWS) at[v] = start[v] + (int)column * views[v].strides[0];
      COMPUTE
    }
  }
}
