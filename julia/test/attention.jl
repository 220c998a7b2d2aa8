# The options, and the gradients that ChainRules is given.

const SCORES = logits(Float64, 5, 3, 2) ./ 3  # keys, queries and heads
const KEPT = [true, false, true, true, true]
const LEARNED = (scale = reshape([0.7, -1.2], 1, 1, 2), bias = cos.(logits(Float64, 5, 3)), bias_scale = 0.5, sink = [0.3 -1 2])
const FIXED = (softcap = 2, where = BitVector(KEPT), window = 3)

@testset "the options are those of the other languages, with the keys first" begin
    (; scale, bias, bias_scale, sink) = LEARNED
    behind = (1:3)' .+ 2 .- (1:5)
    z = ifelse.(KEPT .& (0 .<= behind .< 3), 2 .* tanh.(SCORES .* scale ./ 2) .+ bias .* bias_scale, -Inf)
    total = log.(sum(exp.(z); dims = 1) .+ exp.(sink))
    @test softmax(SCORES; LEARNED..., FIXED...) ≈ exp.(z .- total)
    @test logsumexp(SCORES; dims = 1, LEARNED..., FIXED...) ≈ total
    @test softmax(zeros(2, 2); causal = true) == [1 0.5; 0 0.5]
    @test softmax(zeros(2, 2); causal = true, query_start = -1) == [0 1; 0 0]
    @test softmax(zeros(2, 2); lengths = UInt8[1 2]) == softmax(zeros(2, 2); dims = 2, lengths = 1:2)' == [1 0.5; 0 0.5]
    @test softmax([-Inf]; empty = :zero) == [0]
    @test_throws "softcap is 0" softmax(SCORES; softcap = 0)
    @test_throws "empty is :none" softmax(SCORES; empty = :none)
    @test_throws "bias has shape" softmax(SCORES; bias = ones(3))
    @test_throws MethodError softmax(SCORES; casual = true)
end

"Central differences of `f` in each element of an array, or in a number."
differences(f, at::Real) = (f(at + 1e-6) - f(at - 1e-6)) / 2e-6
differences(f, at::Array) = [differences(value -> f(setindex!(copy(at), value, i)), at[i]) for i in LinearIndices(at)]

const RULES = Base.find_package("ChainRulesCore")
isnothing(RULES) ? println("ChainRulesCore: skipped, as it is not installed") : @eval using ChainRulesCore

@testset "the pullback of $f along $dims agrees with finite differences" for (f, _, gradient, _) in OPERATIONS, dims in (1, :)
    learned, fixed = dims == 1 ? (LEARNED, FIXED) : ((; LEARNED..., scale = 0.0, bias_scale = [2.0], sink = 0.3), (;))
    operation, y = Val(nameof(f)), f(SCORES; dims, learned..., fixed...)
    dy = y isa Real ? 0.7 : gradient_of(y) .* isfinite.(y)
    total(x; changes...) = sum(dy .* max.(f(x; dims, learned..., fixed..., changes...), -100))
    expected = (differences(total, SCORES), (differences(value -> total(SCORES; name => value), at) for (name, at) in pairs(learned))...)

    found = Softly.pullback(operation, dy, y, SCORES, Softly.Options(; dims, learned..., fixed...))
    @test all(isapprox.(map(each -> each isa Function ? each() : each, found), expected; atol = 1e-7))
    saved, more = f === logsumexp ? (SCORES, (;)) : (y, (; x = SCORES))
    @test gradient(dy, saved; dims, learned..., fixed..., more...) == found[1]
    if !isnothing(RULES)
        _, back = rrule(Softly.differentiable, operation, SCORES, learned...; dims, fixed...)
        @test all(isapprox.(unthunk.(back(dy)[3:end]), expected; atol = 1e-7))
    end
end
