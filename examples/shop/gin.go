package main

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/breakwater/breakwater/adapters/ginguard"
)

func ginRouter(s *shop) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	h, router := ginHandlers{s}, gin.New()
	router.Use(gin.Recovery())

	listing := router.Group("/products", ginguard.Middleware(s.listing))
	listing.GET("", h.list)
	listing.POST("", h.create)

	product := router.Group("/products/:id", ginguard.Middleware(s.product))
	product.GET("", h.show)
	product.PUT("", h.update)
	product.DELETE("", h.delete)

	router.GET("/products/:id/stock", ginguard.Middleware(s.stock), h.showStock)

	// Authentication goes first, because a hit skips everything after the pipeline.
	orders := router.Group("/me/orders", h.requireUser, ginguard.Middleware(s.orders))
	orders.GET("", h.listOrders)
	orders.POST("", h.placeOrder)

	cart := router.Group("/me/cart", h.requireUser, ginguard.Middleware(s.cart))
	cart.GET("", h.showCart)
	cart.POST("", h.changeCart)
	return router
}

type ginHandlers struct{ *shop }

func (h ginHandlers) list(c *gin.Context) {
	page, err := h.db.products(c.Request.Context(), number(c.Query("after")), number(c.Query("limit")))
	c.Header("Cache-Tag", page.tags())
	h.reply(c, http.StatusOK, page, err)
}

func (h ginHandlers) create(c *gin.Context) {
	var in productInput
	if c.BindJSON(&in) != nil {
		return
	}
	p, err := h.createProduct(c.Request.Context(), in)
	if err == nil {
		c.Header("Location", p.url())
	}
	h.reply(c, http.StatusCreated, p, err)
}

func (h ginHandlers) show(c *gin.Context) {
	p, err := h.db.product(c.Request.Context(), number(c.Param("id")))
	h.reply(c, http.StatusOK, p, err)
}

func (h ginHandlers) update(c *gin.Context) {
	var in productInput
	if c.BindJSON(&in) != nil {
		return
	}
	p, err := h.db.updateProduct(c.Request.Context(), number(c.Param("id")), in)
	h.reply(c, http.StatusOK, p, err)
}

func (h ginHandlers) delete(c *gin.Context) {
	if err := h.deleteProduct(c.Request.Context(), number(c.Param("id"))); err != nil {
		h.fail(c, err)
		return
	}
	c.Status(http.StatusNoContent)
}

func (h ginHandlers) showStock(c *gin.Context) {
	stock, err := h.db.stock(c.Request.Context(), number(c.Param("id")))
	h.reply(c, http.StatusOK, stock, err)
}

func (h ginHandlers) listOrders(c *gin.Context) {
	orders, err := h.db.orders(c.Request.Context(), userOf(c.Request))
	c.Header("Cache-Control", "private")
	h.reply(c, http.StatusOK, orders, err)
}

func (h ginHandlers) placeOrder(c *gin.Context) {
	var in orderInput
	if c.BindJSON(&in) != nil {
		return
	}
	order, err := h.db.placeOrder(c.Request.Context(), userOf(c.Request), in)
	h.reply(c, http.StatusCreated, order, err)
}

func (h ginHandlers) showCart(c *gin.Context) {
	cart, err := h.cartOf(c.Request.Context(), userOf(c.Request))
	c.Header("Cache-Control", "private")
	h.reply(c, http.StatusOK, cart, err)
}

func (h ginHandlers) changeCart(c *gin.Context) {
	var in cartLine
	if c.BindJSON(&in) != nil {
		return
	}
	cart, err := h.putInCart(c.Request.Context(), userOf(c.Request), in)
	h.reply(c, http.StatusOK, cart, err)
}

func (h ginHandlers) requireUser(c *gin.Context) {
	r, err := h.authenticate(c.Writer, c.Request)
	if err != nil {
		h.fail(c, err)
		return
	}
	c.Request = r
}

func (h ginHandlers) reply(c *gin.Context, status int, body any, err error) {
	if err != nil {
		h.fail(c, err)
		return
	}
	c.JSON(status, body)
}

func (ginHandlers) fail(c *gin.Context, err error) {
	status, message := explain(err)
	c.AbortWithStatusJSON(status, gin.H{"message": message})
}
