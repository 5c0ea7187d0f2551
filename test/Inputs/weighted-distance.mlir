// out[j] = the largest, over i and k, of |x[i, j, k] - centre[k, j]| * (i + 1).
func.func @distance(%x: tensor<5x37x61xf32>, %centre: tensor<61x37xf32>) -> tensor<37xf32> {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %empty = tensor.empty() : tensor<37xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<37xf32>) -> tensor<37xf32>
  %out = linalg.generic {
      indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (j)>],
      iterator_types = ["reduction", "parallel", "reduction"]}
      ins(%x, %centre : tensor<5x37x61xf32>, tensor<61x37xf32>) outs(%start : tensor<37xf32>) {
  ^bb0(%a: f32, %c: f32, %largest: f32):
    %i = linalg.index 0 : index
    %integer = arith.index_cast %i : index to i32
    %position = arith.sitofp %integer : i32 to f32
    %weight = arith.addf %position, %one : f32
    %difference = arith.subf %a, %c : f32
    %size = math.absf %difference : f32
    %weighted = arith.mulf %size, %weight : f32
    %larger = arith.maximumf %largest, %weighted : f32
    linalg.yield %larger : f32
  } -> tensor<37xf32>
  return %out : tensor<37xf32>
}
