# The softmax down each column of a Float16 matrix, checked against Float64.
#
#   julia --project=julia examples/half_columns.jl [--cuda]
#
# With --cuda it runs on a CuArray, and needs CUDA.jl.
using Softly

const ON_GPU = "--cuda" in ARGS
ON_GPU && using CUDA

logits = Float16.(3 .* randn(1024, 4096))
probabilities = ON_GPU ? Array(softmax(CuArray(logits); stream = CUDA.stream())) : softmax(logits)

weights = exp.(Float64.(logits))
exact = weights ./ sum(weights; dims = 1)
worst = maximum(abs.(probabilities .- exact) ./ eps.(Float16.(exact)))
println("the worst error is ", round(worst; digits = 3), " of a unit in the last place")
exit(worst <= 0.51 ? 0 : 1)
